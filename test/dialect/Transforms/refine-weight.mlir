// DEFINE: %{bf16} = fusestep-opt %s -optim-apply-storage='param=bf16 copy=bf16'
// DEFINE: %{f16} = fusestep-opt %s -optim-apply-storage='param=f16 copy=f32'
// RUN: %{bf16} -optim-refine-weight=stochastic | FileCheck %s --check-prefix=ROUND
// RUN: %{f16} -optim-refine-weight='master=f32 stochastic' | FileCheck %s --check-prefix=MASTER --implicit-check-not=stochastic
// RUN: %{bf16} -optim-refine-weight=master=split | FileCheck %s --check-prefix=SPLIT -DRANDOM=0
// RUN: %{bf16} -optim-refine-weight='master=split stochastic' | FileCheck %s --check-prefix=SPLIT -DRANDOM=1
// RUN: not %{bf16} -optim-expand -optim-refine-weight=stochastic 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: expected a plan fresh from -optim-apply-storage

// An f32 weight is left alone.
// RUN: fusestep-opt %s -optim-apply-storage -o %t
// RUN: fusestep-opt %t -optim-refine-weight='master=split stochastic' | diff -B %t -

// The copy must round the same way as the weight.
// ROUND:      %[[NEW:.+]] = optim.let %{{.+}} - %{{.+}}
// ROUND-NEXT: %[[STREAM:.+]] = optim.let -1
// ROUND-NEXT: %[[ROUNDED:.+]] = optim.let @fusestep.stochastic.bf16(%[[NEW]], %[[STREAM]])
// ROUND-NEXT: optim.store %[[ROUNDED]], %param
// ROUND:      optim.store %[[ROUNDED]], %copy

// MASTER:      %[[P:.+]] = optim.load %param
// MASTER-NEXT: %master_weight = optim.buffer "master_weight" state : f32 per element
// MASTER-NEXT: %[[M:.+]] = optim.load %master_weight
// MASTER-NEXT: %[[SEEN:.+]] = optim.let @fusestep.adopt.f16(%[[P]], %[[M]])
// MASTER:      %[[NEW:.+]] = optim.let %[[SEEN]] -
// MASTER-NEXT: optim.store %[[NEW]], %master_weight
// MASTER-NEXT: optim.store %[[NEW]], %param
// MASTER-NEXT: %[[STORED:.+]] = optim.load %param
// MASTER:      optim.store %[[STORED]], %copy

// Both parts come from one rounding.
// SPLIT:      %master_correction = optim.buffer "master_correction" state : ui8 per element
// SPLIT:      %[[SEEN:.+]] = optim.let @fusestep.join.bf16(
// SPLIT:      %[[NEW:.+]] = optim.let %[[SEEN]] -
// SPLIT-NEXT: %[[ON:.+]] = optim.let [[RANDOM]]
// SPLIT:      %[[NOISE:.+]] = optim.let @fusestep.noise(%[[ON]],
// SPLIT-NEXT: %[[LOW:.+]] = optim.let @fusestep.low.bf16(%[[NEW]], %[[NOISE]])
// SPLIT-NEXT: optim.store %[[LOW]], %master_correction
// SPLIT-NEXT: %[[HIGH:.+]] = optim.let @fusestep.high.bf16(%[[NEW]], %[[NOISE]])
// SPLIT-NEXT: optim.store %[[HIGH]], %param
// SPLIT:      optim.store %[[HIGH]], %copy

optim.rule @r(%p: param, %g: grad) { optim.update %p = %p - %g }
