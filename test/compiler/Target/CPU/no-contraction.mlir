// The plan alone decides what is fused, so that every target rounds alike.
// RUN: fusestep compile %s --emit=asm --arch=avx512 | FileCheck %s
// RUN: fusestep compile %s --emit=asm --arch=neon | FileCheck %s

// CHECK:     r_sweep1:
// CHECK-NOT: {{fn?madd|fn?msub|fml[as]}}
optim.rule @r(%p: param, %g: grad) {
  %shared = optim.let %p * %g
  optim.update %p = (%shared + %p) / (%shared - %g)
}
