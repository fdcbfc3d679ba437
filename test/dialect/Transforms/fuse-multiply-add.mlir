// RUN: fusestep-opt %s -optim-fuse-multiply-add | FileCheck %s --implicit-check-not=math.fma

// In each plan, x, y and z print as %0, %1 and %2.

// CHECK-LABEL: @left
// CHECK-NOT: arith.mulf
// CHECK: math.fma %0, %1, %2
optim.plan @left {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %out = arith.addf %xy, %z : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @right
// CHECK: math.fma %0, %1, %2
optim.plan @right {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %out = arith.addf %z, %xy : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @product_minus
// CHECK: %[[NEG:.+]] = arith.negf %2
// CHECK-NEXT: math.fma %0, %1, %[[NEG]]
optim.plan @product_minus {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %out = arith.subf %xy, %z : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @minus_product
// CHECK: %[[NEG:.+]] = arith.negf %0
// CHECK-NEXT: math.fma %[[NEG]], %1, %2
optim.plan @minus_product {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %out = arith.subf %z, %xy : f32
  optim.store %out, %b : f32
}

// CHECK-LABEL: @two_products
// CHECK: %[[ZZ:.+]] = arith.mulf %2, %2
// CHECK-NEXT: math.fma %0, %1, %[[ZZ]]
optim.plan @two_products {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %zz = arith.mulf %z, %z : f32
  %out = arith.addf %xy, %zz : f32
  optim.store %out, %b : f32
}

// Must not fire: both users should see one rounded product.
// CHECK-LABEL: @shared
optim.plan @shared {
  %b = optim.buffer "b" state : f32 times 3 per element
  %x = optim.load %b : f32
  %y = optim.load %b[1] : f32
  %z = optim.load %b[2] : f32
  %xy = arith.mulf %x, %y : f32
  %sum = arith.addf %xy, %z : f32
  %out = arith.divf %sum, %xy : f32
  optim.store %out, %b : f32
}

// Must not fire in f64.
// CHECK-LABEL: @wide
optim.plan @wide {
  %b = optim.buffer "b" state : f32 per element
  %c = arith.constant 0.1 : f64
  %0 = arith.mulf %c, %c : f64
  %1 = arith.addf %0, %c : f64
  %out = arith.truncf %1 : f64 to f32
  optim.store %out, %b : f32
}
