// RUN: fusestep-opt %s -optim-specialize | FileCheck %s --check-prefix=DEFAULT --implicit-check-not=optim.option
// RUN: fusestep-opt %s -optim-specialize=options=a,b=false | FileCheck %s --check-prefix=SET
// RUN: not fusestep-opt %s -optim-specialize=options=c 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// The state that is off reads as zero and loses its update.
// DEFAULT:      %[[A:.+]] = optim.let 0
// DEFAULT-NEXT: %[[B:.+]] = optim.let 1
// DEFAULT-NEXT: %[[ONLY:.+]] = optim.let @only(%[[A]], %[[B]])
// DEFAULT-NEXT: %[[M:.+]] = optim.let 0
// DEFAULT-NEXT: %v = optim.state "v" : element{{$}}
// DEFAULT-NEXT: %w = optim.state "w" : element{{$}}
// DEFAULT-NEXT: optim.let select(%[[ONLY]], 1, 0) per element {optim.dropped}
// DEFAULT-NEXT: optim.update %v = 2, %w = 3, %arg0 = %[[M]] + %v

// SET:      %m = optim.state "m" : element{{$}}
// SET-NEXT: %[[V:.+]] = optim.let 0
// SET-NEXT: %w = optim.state "w" : element, precise{{$}}
// SET:      optim.update %m = 1, %w = 3, %arg0 = %m + %[[V]]

// UNKNOWN: error: the rule has no option "c"

optim.func @only(%a, %b) { optim.yield %a and not %b }

optim.rule @r(%p: param, %g: grad) {
  %a = optim.option "a" = false
  %b = optim.option "b" = true
  %only = optim.let @only(%a, %b)
  %m = optim.state "m" : element if %only
  %v = optim.state "v" : element if %b
  %w = optim.state "w" : element, precise(%a)
  optim.update %m = 1, %v = 2, %w = 3, %p = %m + %v
}
