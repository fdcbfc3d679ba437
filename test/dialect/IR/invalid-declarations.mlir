// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected a block whose length is a power of two from 32 to 1024, found -1}}
optim.format @q : ui8 block -1 scales ["s"]

// -----

// expected-error @below {{"s" is declared twice}}
optim.format @q : ui8 block 32 scales ["s", "s"]
quantize(%x, %u) { optim.yield %x, 1, 1 }
dequantize(%c, %a, %b, %u) { optim.yield %c }

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{the range (0, 0) is empty}}
  %h = optim.hyper "h" = none in (0, 0)
  optim.update %p = %g
}
