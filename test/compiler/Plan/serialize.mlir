// RUN: fusestep compile %s | %{python} -m json.tool --compact --sort-keys | FileCheck %s

// CHECK:      {"block":0,"buffers":[
// CHECK-SAME: {"extent":"element","name":"param","read":false,"role":"param","slots":1,"type":"f32","written":true}
// CHECK-SAME: {"extent":"element","name":"grad","read":true,"role":"grad","slots":1,"type":"f32","written":false}
// CHECK-SAME: {"extent":"group","name":"hypers","read":true,"role":"hypers","slots":2,"type":"f64","written":false}
// CHECK-SAME: "phases":[{"kernel":"r_scalar0","kind":"scalar","loads":[2],"requirements":["\"a\" < b","b < 1"],"stores":[],"totals":[]},
// CHECK-SAME: {"kernel":"r_sweep1","kind":"sweep","loads":[1],"requirements":[],"stores":[0],"totals":[]}],"positions":false,"rule":"r"}
optim.rule @r(%p: param, %g: grad) {
  %a, %b = optim.hyper "pair" = (0, 0.5) in [0, 1]
  optim.require %a < %b, "\"a\" < b"
  optim.require 1 < 2, "cannot fail"
  optim.require %b < 1, "b < 1"
  optim.update %p = %g
}
