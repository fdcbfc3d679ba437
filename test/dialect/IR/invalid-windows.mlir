// RUN: fusestep-opt %s -optim-specialize -split-input-file -verify-diagnostics

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected a window for 'flips'}}
  optim.update %w = %w, %p = flips(%g)
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected a window for 'push'}}
  optim.update %w = push(0, %g), %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected a number for '+', found a window}}
  optim.update %w = %w, %p = %w + 1
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected a number for 'push', found a window}}
  optim.update %w = push(%w, %w), %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected a number for 'select', found a window}}
  optim.update %w = select(%w, %w, %w), %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{'select' cannot choose between a window and anything but the same state's}}
  optim.update %w = select(%g, %w, 0), %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected the value of target 1 to be its own window}}
  optim.update %w = 0, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected the value of target 2 to be a number}}
  optim.update %w = %w, %p = %w
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  %v = optim.state "v" : element, window %n
  %w = optim.state "w" : element, window %n
  // expected-error @below {{expected the value of target 1 to be its own window}}
  optim.update %v = %w, %w = %v, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2
  // expected-error @below {{a window must have the extent 'element'}}
  %w = optim.state "w" : row, window %n
  optim.update %w = %w, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.hyper "n" = 2 in [1, 8]
  // expected-error @below {{expected a window's length to fit the extent 'constant', found 'group'}}
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 0
  // expected-error @below {{expected a window's length from 1 to 64, found 0}}
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 2.5
  // expected-error @below {{expected a window's length from 1 to 64, found 2.5}}
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = %g
}

// -----

optim.rule @r(%p: param, %g: grad) {
  %n = optim.let 65
  // expected-error @below {{expected a window's length from 1 to 64, found 65}}
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = %g
}
