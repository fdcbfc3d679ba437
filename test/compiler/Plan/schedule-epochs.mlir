// RUN: fusestep explain %s | FileCheck %s

// Neither pool needs the other, but one has two sweeps before it and the other two after. In one
// epoch they would take four.
// CHECK: sweeps: 3
optim.rule @r(%p: param, %g: grad) {
  optim.update %p = sum(%g * max(%g over group) over tensor) + min(%g * sum(%g over tensor) over group)
}
