// RUN: fusestep-opt %s -optim-specialize | FileCheck %s --implicit-check-not=optim.trait
// RUN: fusestep-opt %s -optim-specialize='options=n=-30 axes=1 param=bf16' | FileCheck %s --check-prefix=SET
// RUN: fusestep-opt %s -optim-specialize=param=f16 | FileCheck %s --check-prefix=HALF
// RUN: not fusestep-opt %s -optim-specialize=options=n=2.5 2>&1 | FileCheck %s --check-prefix=WRONG -DFOUND=2.5
// RUN: not fusestep-opt %s -optim-specialize=options=n 2>&1 | FileCheck %s --check-prefix=WRONG -DFOUND=true
// RUN: not fusestep-opt %s -optim-specialize=traits=aspect=1 2>&1 | FileCheck %s --check-prefix=ABSENT
// RUN: not fusestep-opt %s -optim-specialize=traits=axes=many 2>&1 | FileCheck %s --check-prefix=WORD

// CHECK:      optim.let 4{{$}}
// CHECK-NEXT: optim.let 2 per tensor
// CHECK-NEXT: optim.let 1.1920928955078125e-07 per tensor
// CHECK:      optim.state "r" : row{{$}}
// CHECK-NEXT: %[[LENGTH:.+]] = optim.let 6{{$}}
// CHECK-NEXT: optim.state "w" : element, window %[[LENGTH]]

// What is dropped keeps its extent, so it can still be reduced.
// SET:      optim.let -30{{$}}
// SET-NEXT: optim.let 1 per tensor
// SET-NEXT: optim.let 0.0078125 per tensor
// SET:      %[[R:.+]] = optim.let 0 per row
// SET-NEXT: optim.let 31{{$}}
// SET:      optim.update %w = %w, %arg0 = sum(%[[R]] over matrix)

// HALF: optim.let 0.0009765625 per tensor

// WRONG: error: expected a whole number for the option 'n', found '[[FOUND]]'
// ABSENT: error: the rule has no trait "aspect"
// WORD: error: expected a number for the trait "axes", found 'many'

optim.rule @r(%p: param, %g: grad) {
  %n = optim.option "n" = 4
  %axes = optim.trait "axes"
  %epsilon = optim.trait "epsilon"
  %factored = optim.let %axes >= 2
  %length = optim.let abs(%n) + %axes
  %r = optim.state "r" : row if %factored
  %w = optim.state "w" : element, window %length
  optim.update %r = %epsilon, %w = %w, %p = sum(%r over matrix)
}
