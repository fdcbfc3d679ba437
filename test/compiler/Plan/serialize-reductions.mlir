// RUN: fusestep compile %s | %{python} -m json.tool --compact --sort-keys | FileCheck %s

// CHECK:      {"combine":"max","extent":"tensor","name":"total.0","read":true,"role":"total","slots":1,"type":"f64","written":true}
// CHECK-SAME: {"kernel":"r_sweep1","kind":"sweep","loads":[{{[0-9]+}}],"requirements":[],"stores":[],"totals":[{{[0-9]+}}]}
// CHECK-SAME: {"gathers":[{"combine":"max","extent":"global","key":1,"pool":0,"share":0}],"kind":"pool",
// CHECK-SAME: "positions":true
optim.rule @r(%p: param, %g: grad) { optim.update %p = max(%g over global) * random(0) }
