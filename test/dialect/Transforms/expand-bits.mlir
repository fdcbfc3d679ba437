// RUN: fusestep-opt %s -optim-specialize -optim-apply-storage -optim-expand -canonicalize -cse \
// RUN:   | FileCheck %s --implicit-check-not=" state :" --implicit-check-not=" window :"

// CHECK-LABEL: @planes
// CHECK:      "w_0" state : ui8 per element
// CHECK:      "w_bit0" state : ui1 per element
// CHECK:      "w_bit1" state : ui1 per element
// CHECK:      %[[MOVED:.+]] = arith.shli %[[OLD:.+]], %c1_i32
// CHECK:      %[[NEW:.+]] = arith.ori %[[MOVED]],
// Ten bits have nine pairs of neighbours.
// CHECK:      %[[OLDER:.+]] = arith.shrui %[[OLD]], %c1_i32
// CHECK-NEXT: %[[CHANGES:.+]] = arith.xori %[[OLD]], %[[OLDER]]
// CHECK-NEXT: %[[PAIRS:.+]] = arith.andi %[[CHANGES]], %c511_i32
// CHECK-NEXT: math.ctpop %[[PAIRS]]
// CHECK-NEXT: %[[ALL:.+]] = arith.andi %[[NEW]], %c1023_i32
// CHECK-NEXT: math.ctpop %[[ALL]]
// A store saturates, so the byte is masked first.
// CHECK:      %[[BYTE:.+]] = arith.andi %[[NEW]], %c255_i32
// CHECK-NEXT: optim.store %[[BYTE]], %w_0
// CHECK-NEXT: arith.shrui %[[NEW]], %c8_i32
// CHECK:      optim.store %{{.+}}, %w_bit0
// CHECK-NEXT: arith.shrui %[[NEW]], %c9_i32
// CHECK:      optim.store %{{.+}}, %w_bit1
optim.rule @planes(%p: param, %g: grad) {
  %n = optim.let 10
  %w = optim.state "w" : element, window %n
  %w1 = optim.let push(%w, %g > 0)
  optim.update %w = %w1, %p = flips(%w) - ones(%w1)
}

// CHECK-LABEL: @wide
// CHECK-COUNT-5: state : ui8 per element
// CHECK:         math.ctpop %{{.+}} : i64
optim.rule @wide(%p: param, %g: grad) {
  %n = optim.let 40
  %w = optim.state "w" : element, window %n
  optim.update %w = %w, %p = ones(%w)
}

// CHECK-LABEL: @dropped
// CHECK: %[[ZERO:.+]] = arith.constant 0.0{{.*}} : f32
// CHECK: optim.store %[[ZERO]], %param
optim.rule @dropped(%p: param, %g: grad) {
  %off = optim.let 0
  %w = optim.state "w" : element, window %off if %off
  %w1 = optim.let select(%p > 0, push(%w, %g > 0), %w)
  optim.update %w = %w1, %p = flips(%w1) + ones(push(%w1, 1))
}

// Random bits need the step count, whether or not the rule asks for it. Only their last two
// multiplications are for each element.
// CHECK-LABEL: @random
// CHECK-DAG:     optim.load %tensor.facts[3]
// CHECK-DAG:     optim.load %tensor.facts[4]
// CHECK-DAG:     optim.load %step
// CHECK:         optim.position
// CHECK-COUNT-2: arith.muli
// CHECK-NEXT:    arith.shrui %{{.+}}, %c8_i32
// CHECK-NEXT:    arith.sitofp
optim.rule @random(%p: param, %g: grad) { optim.update %p = random(1) }
