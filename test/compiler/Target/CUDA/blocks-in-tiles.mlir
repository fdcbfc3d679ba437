// RUN: not fusestep compile %s --target=cuda --emit=cuda --state-format=q 2>&1 | FileCheck %s

// CHECK: error: on a GPU, a reduction over blocks cannot feed a pass that reduces over rows or columns
optim.format @q : ui8 block 64 scales ["top"]
quantize(%x, %unsigned) {
  %top = optim.let max(%x over block)
  optim.yield 255 * %x / %top, %top
}
dequantize(%code, %top, %unsigned) { optim.yield %top * %code / max(1.0 * %code over block) }

optim.rule @r(%p: param, %g: grad) {
  %m = optim.state "m" : element
  optim.update %m = %m + %g, %p = sum(%m over row)
}
