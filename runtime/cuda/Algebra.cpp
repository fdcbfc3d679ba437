#include "runtime/cuda/Algebra.h"

namespace fusestep::runtime::cuda {

void Algebra::prepare(const Product &call) {
  cublas.verify(call.left, call.result);
}

void Algebra::prepare(const Leading &call) {
  cublas.verify(call.source, call.basis);
  if (!finder)
    finder = std::make_unique<BasisFinder>(gpu, cublas, image);
  finderBytes = std::max(finderBytes, finder->measure(call));
}

void Algebra::begin(Stream next, std::byte *workspace) {
  stream = next;
  cublas.begin(stream, workspace);
  finderRoom = workspace + cublas.countWorkspace();
}

void Algebra::run(const Product &call) {
  const Matrices &result = call.result;
  // cuBLAS adds only to what the result holds.
  if (call.addend && call.addend != result.data)
    gpu.driver.memcpyDtoDAsync(result.data, call.addend,
                               result.count * result.rows * result.columns *
                                   getSize(result.dtype),
                               stream);
  cublas.multiply(call.left, call.right, result, call.alpha, call.beta);
}

void Algebra::run(const Leading &call) {
  finder->find(call, stream, finderRoom);
}

} // namespace fusestep::runtime::cuda
