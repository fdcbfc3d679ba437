// MLIR's lexer refuses operators of other languages; a second message says what to write.
// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @+2 {{invalid type identifier}}
// expected-error @+1 {{there is no '!='; write not (a == b)}}
optim.func @f(%x) { optim.yield %x != 0 }

// -----

// expected-error @+2 {{invalid block name}}
// expected-error @+1 {{there is no '^'; write pow(a, b)}}
optim.func @f(%x) { optim.yield %x ^ 2 }
