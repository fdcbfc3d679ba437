optim.import "pace.mlir"

optim.rule @own(%p: param, %g: grad) {
  optim.update %p = %p - @pace(%g)
}
