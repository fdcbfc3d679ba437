// RUN: fusestep-opt %s -optim-apply-storage=formats=a,v=b -split-input-file -verify-diagnostics

optim.format @a : f16
optim.format @b : f16
optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{run -optim-specialize first}}
  %o = optim.option "o" = true
  optim.update %p = %g
}

// -----

optim.format @a : f16
optim.format @b : f16
optim.rule @r(%p: param, %g: grad) {
  %on = optim.let 1
  // expected-error @below {{run -optim-specialize first}}
  %s = optim.state "s" : element if %on
  optim.update %s = %g, %p = %g
}

// -----

optim.format @a : ui8 block 32 scales ["s"]
quantize(%x, %u) { optim.yield %x, 1 } dequantize(%c, %s, %u) { optim.yield %c }
optim.format @b : ui8 block 64 scales ["s"]
quantize(%x, %u) { optim.yield %x, 1 } dequantize(%c, %s, %u) { optim.yield %c }
optim.rule @r(%p: param, %g: grad) {
  %m = optim.state "m" : element
  // expected-error @below {{cannot mix formats with blocks of 32 and 64}}
  %v = optim.state "v" : element
  optim.update %m = %g, %v = %g, %p = %g
}

// -----

// expected-error @below {{no format 'a'; the formats are: c d}}
module {
  optim.format @c : f16
  optim.format @d : f32
}

// -----

optim.format @a : f16
optim.format @b : f16
optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{run -optim-specialize first}}
  %axes = optim.trait "axes"
  optim.update %p = %g
}

// -----

optim.format @a : f16
optim.format @b : f16
optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 1 + 1
  // expected-error @below {{run -optim-specialize first}}
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = %g
}
