// RUN: fusestep-opt %s -optim-specialize -optim-apply-storage -optim-expand -split-input-file -verify-diagnostics

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{expected a whole number from 0 to 2^31 - 1 for 'random', found -1}}
  optim.update %p = random(-1)
}

// -----

optim.func @noise(%k) {
  // expected-error @below {{found -2}}
  optim.yield random(%k)
}
optim.rule @r(%p: param, %g: grad) {
  %k = optim.option "k" = 1
  // expected-note @below {{called from here}}
  optim.update %p = @noise(%k - 3)
}

// -----

// These would come to the same bits as -2^31 and as 0.
optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{found 2147483648}}
  optim.update %p = random(2147483648)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  // expected-error @below {{found 0.5}}
  optim.update %p = random(0.5)
}
