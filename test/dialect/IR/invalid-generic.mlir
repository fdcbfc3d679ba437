// Mistakes that only the generic form can spell.
// RUN: fusestep-opt %s -split-input-file -verify-diagnostics

optim.func @f(%x) {
  // expected-error @below {{names an input that it does not have}}
  "optim.yield"(%x) <{exprs = [#optim.expr<arg(1)>]}> : (!optim.value) -> ()
}

// -----

// expected-error @below {{expected one expression}}
%x = "optim.let"() <{exprs = []}> : () -> !optim.value

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected one expression}}
  "optim.require"() <{exprs = [], message = ""}> : () -> ()
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected one result for each default}}
  "optim.hyper"() <{name = "h", defaults = array<f64: 0.0>, low = 0.0, high = 1.0}> : () -> ()
  optim.update %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected one expression for each target}}
  "optim.update"(%p) <{exprs = [], operandSegmentSizes = array<i32: 1, 0>}> : (!optim.value) -> ()
}

// -----

// expected-error @below {{expected arguments of type !optim.value}}
"optim.func"() <{sym_name = "f"}> ({
^bb0(%x: f32):
  optim.yield 0
}) : () -> ()
