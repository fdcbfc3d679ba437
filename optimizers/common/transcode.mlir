// Moves values into or out of a format, so that state can be converted by compiled kernels too.
// The values are the "weight" when decoding and the "gradient" when encoding.

optim.rule @transcode(%p: param, %g: grad) {
  %decode = optim.option "decode" = false
  %nonnegative = optim.option "nonnegative" = false
  %any = optim.let not %nonnegative
  %signed = optim.state "signed" : element if %any
  %unsigned = optim.state "unsigned" : element, nonnegative if %nonnegative
  %x = optim.let select(%decode, select(%nonnegative, %unsigned, %signed), %g)
  optim.update %signed = %x, %unsigned = %x, %p = %x
}
