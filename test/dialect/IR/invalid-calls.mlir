// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected 1 result(s) from a function, found 2}}
optim.func @f(%x) { optim.yield %x, %x }

// -----

// expected-error @below {{must end with 'optim.yield'}}
optim.func @f(%x) { %y = optim.let %x }

// -----

// expected-error @below {{no function @missing is defined or imported}}
optim.func @unused(%x) { optim.yield @missing(%x) }

// -----

// expected-error @below {{no function @r is defined or imported}}
optim.rule @r(%p: param, %g: grad) { optim.update %p = @r(%p, %g) }

// -----

optim.func @f(%x) { optim.yield %x }
// expected-error @below {{expected 1 argument(s) for @f, found 2}}
optim.rule @r(%p: param, %g: grad) { optim.update %p = @f(%p, %g) }

// -----

optim.func @ping(%x) { optim.yield @pong(%x) }
// expected-error @below {{@ping calls itself}}
optim.func @pong(%x) { optim.yield @ping(%x) }
// expected-note @below {{called from here}}
optim.rule @r(%p: param, %g: grad) { optim.update %p = @ping(%g) }

// -----

// No error yet: the import may define it.
optim.import "later.mlir"
optim.rule @r(%p: param, %g: grad) { optim.update %p = @missing(%g) }
