#include "runtime/cpu/algebra/Algebra.h"

#include "fusestep/float_modes.hpp"
#include "runtime/core/Error.h"
#include "runtime/cpu/algebra/Products.h"
#include "runtime/cpu/algebra/SingularVectors.h"

#include <limits>

namespace fusestep::runtime::cpu {
namespace {

void checkLengths(const Matrices &matrices) {
  constexpr int64_t most = std::numeric_limits<blas::Int>::max();
  if (std::max(matrices.rows, matrices.columns) > most)
    refuse("a matrix of ", matrices.rows, " by ", matrices.columns,
           " is too large for BLAS, which takes lengths up to ", most);
}

class Algebra final : public LinearAlgebra {
public:
  explicit Algebra(std::function<Threads()> threads)
      : getThreads(std::move(threads)) {}

  void prepare(const Product &call) override {
    for (const Matrices &matrices : {call.left, call.right, call.result})
      checkLengths(matrices);
    libraries.openForProducts();
    reserve(measureRoom(call, getThreads().count));
  }

  void prepare(const Leading &call) override {
    checkLengths(call.source);
    libraries.openForDecompositions();
    reserve(measureRoom(call, getThreads().count));
  }

  void run(const Product &call) override { runOnTeam(call); }
  void run(const Leading &call) override { runOnTeam(call); }

private:
  template <typename Call> void runOnTeam(const Call &call) {
    const Threads threads = getThreads();
    // This allocates only if threads were added since the call was prepared.
    reserve(measureRoom(call, threads.count));
    const DefaultFloatModes modes;
    const Libraries::Restraint restraint(libraries);
    compute(call, Team(libraries, threads),
            Room(static_cast<std::byte *>(room.get())));
  }

  void reserve(size_t wanted) {
    if (wanted <= bytes)
      return;
    room.reset();
    bytes = 0;
    room.reset(std::aligned_alloc(Room::alignment, wanted));
    if (!room)
      throw Error(FUSESTEP_OUT_OF_MEMORY, "cannot allocate ", wanted,
                  " bytes of workspace for linear algebra");
    bytes = wanted;
  }

  std::function<Threads()> getThreads;
  Libraries libraries;
  std::unique_ptr<void, void (*)(void *)> room{nullptr, std::free};
  size_t bytes = 0;
};

} // namespace

std::unique_ptr<LinearAlgebra> createAlgebra(std::function<Threads()> threads) {
  return std::make_unique<Algebra>(std::move(threads));
}

} // namespace fusestep::runtime::cpu
