// Leading singular vectors on a GPU.

#ifndef FUSESTEP_RUNTIME_CUDA_BASISFINDER_H
#define FUSESTEP_RUNTIME_CUDA_BASISFINDER_H

#include "runtime/cuda/Cublas.h"
#include "runtime/cuda/Cusolver.h"

#include <array>

namespace fusestep::runtime::cuda {

/// Finds the eigenvectors of the smaller Gram matrix. That squares the
/// condition number, so all is done in f64, where no f32 overflows either.
class BasisFinder {
public:
  /// `image` is any that has the kernels of a table::Basis.
  BasisFinder(Gpu &gpu, const Cublas &cublas, const void *image);

  /// The bytes of room that `find` needs.
  size_t measure(const Leading &call) { return getLayout(call).bytes; }
  void find(const Leading &call, Stream stream, std::byte *room);

private:
  /// Offsets into the room, which begins with a table::Basis.
  struct Layout {
    size_t widened, gram, images, values, work, bytes;
    int workLength;
  };

  const Layout &getLayout(const Leading &call);
  void findOne(const Leading &call, int64_t index, Stream stream,
               std::byte *room);

  const Gpu &gpu;
  const Cublas &cublas;
  Cusolver cusolver;
  Function widen, store;
  /// By the source's height and width, and the rank.
  std::map<std::array<int64_t, 3>, Layout> layouts;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_BASISFINDER_H
