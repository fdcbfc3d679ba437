// DEFINE: %{opt} = fusestep-opt %s -optim-apply-storage
// RUN: %{opt} -optim-scale-gradient=unscale | FileCheck %s --check-prefixes=CHECK,UNSCALE,WHOLE --implicit-check-not=@fusestep
// RUN: %{opt} -optim-scale-gradient=clip | FileCheck %s --check-prefixes=CHECK,RAW,CLIP --implicit-check-not=@fusestep
// RUN: %{opt} -optim-scale-gradient='unscale clip' | FileCheck %s --check-prefixes=CHECK,UNSCALE,CLIP
// RUN: %{opt} -o %t && %{opt} -optim-scale-gradient | diff %t -
// RUN: not %{opt} -optim-expand -optim-scale-gradient=clip 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: expected a plan fresh from -optim-apply-storage

// The limit and the scale always take the two slots after the rule's own.
// CHECK-LABEL:  @r
// CHECK-NEXT:   %hypers = optim.buffer "hypers" hypers : f64 times 3 per group
// RAW:          %[[G:.+]] = optim.load %grad
// UNSCALE:      %[[LOADED:.+]] = optim.load %grad
// UNSCALE-NEXT: %[[SCALE:.+]] = optim.load %hypers[2]
// UNSCALE-NEXT: %[[G:.+]] = optim.let @fusestep.unscale(%[[LOADED]], %[[SCALE]])
// CLIP-NEXT:    %[[NORM:.+]] = optim.let @fusestep.norm(%[[G]])
// CLIP-NEXT:    %grad_norm = optim.buffer "grad_norm" state : f64 per group
// CLIP-NEXT:    optim.store %[[NORM]], %grad_norm
// CLIP-NEXT:    %[[LIMIT:.+]] = optim.load %hypers[1]
// CLIP-NEXT:    %[[CLIPPED:.+]] = optim.let @fusestep.clip(%[[G]], %[[NORM]], %[[LIMIT]])
// CLIP:         optim.let %[[CLIPPED]] * %[[CLIPPED]]
// CLIP-NEXT:    optim.let %{{.+}} - %[[CLIPPED]]
// WHOLE:        optim.let %[[G]] * %[[G]]
optim.rule @r(%p: param, %g: grad) {
  %lr = optim.hyper "lr" = 1 in [0, inf)
  %square = optim.let %g * %g
  optim.update %p = %lr * %square - %g
}

// CHECK-LABEL: @bare
// CHECK-NEXT:  %hypers = optim.buffer "hypers" hypers : f64 times 2 per group
// UNSCALE:     @fusestep.unscale
// CLIP:        @fusestep.norm
// CLIP:        @fusestep.clip
optim.rule @bare(%p: param, %g: grad) { optim.update %p = %g }
