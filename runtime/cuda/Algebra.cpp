#include "runtime/cuda/Algebra.h"

namespace fusestep::runtime::cuda {

void Algebra::prepare(const Routine &call) {
  if (const auto *product = std::get_if<Product>(&call)) {
    cublas.verify(product->left, product->result);
    return;
  }
  const auto &leading = std::get<Leading>(call);
  cublas.verify(leading.source, leading.basis);
  if (!finder)
    finder = std::make_unique<BasisFinder>(gpu, cublas, image);
  finderBytes = std::max(finderBytes, finder->measure(leading));
}

void Algebra::begin(Stream next, std::byte *workspace) {
  stream = next;
  cublas.begin(stream, workspace);
  finderRoom = workspace + cublas.countWorkspace();
}

void Algebra::multiply(const Product &call) {
  const Matrices &result = call.result;
  // cuBLAS adds only to what the result holds.
  if (call.addend && call.addend != result.data)
    gpu.driver.memcpyDtoDAsync(result.data, call.addend,
                               result.count * result.rows * result.columns *
                                   getSize(result.dtype),
                               stream);
  cublas.multiply(call.left, call.right, result, call.alpha, call.beta);
}

void Algebra::run(const Routine &call) {
  if (const auto *product = std::get_if<Product>(&call))
    multiply(*product);
  else
    finder->find(std::get<Leading>(call), stream, finderRoom);
}

} // namespace fusestep::runtime::cuda
