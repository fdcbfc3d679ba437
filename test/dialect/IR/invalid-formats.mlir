// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected a code of type f32, bf16, f16, ui8 or ui4, found 'i8'}}
optim.format @q : i8

// -----

// expected-error @below {{expected a block whose length is a power of two from 32 to 1024, found 16}}
optim.format @q : ui8 block 16 scales ["s"]

// -----

// expected-error @below {{expected a block whose length is a power of two from 32 to 1024, found 48}}
optim.format @q : ui8 block 48 scales ["s"]

// -----

// expected-error @below {{expected a block whose length is a power of two from 32 to 1024, found 2048}}
optim.format @q : ui8 block 2048 scales ["s"]

// -----

// expected-error @below {{a block and its scales go together}}
optim.format @q : ui8 block 32 scales []

// -----

// expected-error @below {{expected a name of letters}}
optim.format @q : ui8 block 32 scales ["a b"]

// -----

// expected-error @below {{this format needs 'quantize' and 'dequantize'}}
optim.format @q : ui8

// -----

// expected-error @below {{this format needs 'quantize' and 'dequantize'}}
optim.format @q : f16 block 1024 scales ["s"]

// -----

// expected-error @below {{expected 2 argument(s) for quantize, found 1}}
optim.format @q : ui8 quantize(%x) { optim.yield %x } dequantize(%c, %u) { optim.yield %c }

// -----

// expected-error @below {{expected 3 argument(s) for dequantize, found 2}}
optim.format @q : ui8 block 32 scales ["s"]
quantize(%x, %u) { optim.yield %x, 1 }
dequantize(%c, %u) { optim.yield %c }

// -----

optim.format @q : ui8 block 32 scales ["s"]
// expected-error @below {{expected 2 result(s) from quantize, found 1}}
quantize(%x, %u) { optim.yield %x }
dequantize(%c, %s, %u) { optim.yield %c }

// -----

optim.format @q : ui8 block 32 scales ["s"]
// expected-error @below {{expected a scale to fit the extent 'block', found 'element'}}
quantize(%x, %u) { optim.yield %x, %x }
dequantize(%c, %s, %u) { optim.yield %c }

// -----

optim.format @q : ui8
// expected-error @below {{only a format with a 'block' can reduce over it}}
quantize(%x, %u) { optim.yield max(%x over block) }
dequantize(%c, %u) { optim.yield %c }

// -----

optim.format @q : ui8 block 32 scales ["s"]
// expected-error @below {{a format cannot reduce over 'global', since not every tensor would take part}}
quantize(%x, %u) { optim.yield %x, max(%x over global) }
dequantize(%c, %s, %u) { optim.yield %c }
