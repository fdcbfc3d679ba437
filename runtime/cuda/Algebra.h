// Linear algebra on one GPU, by libraries that are opened on first use.

#ifndef FUSESTEP_RUNTIME_CUDA_ALGEBRA_H
#define FUSESTEP_RUNTIME_CUDA_ALGEBRA_H

#include "runtime/cuda/BasisFinder.h"

namespace fusestep::runtime::cuda {

/// Every call but the destructor needs a Gpu::Scope.
class Algebra final : public LinearAlgebra {
public:
  explicit Algebra(Gpu &gpu) : gpu(gpu), cublas(gpu) {}

  /// The image of the plan whose calls are prepared next.
  void setImage(const void *next) { image = next; }
  void prepare(const Routine &call) override;
  /// For any of the calls that have been prepared.
  [[nodiscard]] size_t countWorkspace() const {
    return cublas.countWorkspace() + finderBytes;
  }

  /// For the calls that follow.
  void begin(Stream next, std::byte *workspace);
  void run(const Routine &call) override;

private:
  void multiply(const Product &call);

  Gpu &gpu;
  Cublas cublas;
  std::unique_ptr<BasisFinder> finder;
  size_t finderBytes = 0;

  const void *image = nullptr;
  Stream stream = nullptr;
  std::byte *finderRoom = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_ALGEBRA_H
