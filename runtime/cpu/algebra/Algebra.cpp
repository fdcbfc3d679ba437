#include "runtime/cpu/algebra/Algebra.h"

#include "fusestep/float_modes.hpp"
#include "runtime/core/Error.h"
#include "runtime/cpu/algebra/Products.h"
#include "runtime/cpu/algebra/SingularVectors.h"

#include <limits>
#include <utility>

namespace fusestep::runtime::cpu {
namespace {

constexpr size_t maxBytesApart = size_t{64} << 20;

void checkLengths(const Matrices &matrices) {
  constexpr int64_t most = std::numeric_limits<blas::Int>::max();
  if (std::max(matrices.rows, matrices.columns) > most)
    refuse("a matrix of ", matrices.rows, " by ", matrices.columns,
           " is too large for BLAS, which takes lengths up to ", most);
}

size_t measure(const Routine &call, const Team &team) {
  return std::visit([&](const auto &each) { return measureRoom(each, team); },
                    call);
}

} // namespace

void Algebra::Desk::run(const Routine &call) const {
  std::visit([&](const auto &each) { compute(each, team, room); }, call);
}

void Algebra::prepare(const Routine &call) {
  if (const auto *product = std::get_if<Product>(&call)) {
    for (const Matrices &each :
         {product->left, product->right, product->result})
      checkLengths(each);
    libraries.openForProducts();
  } else {
    checkLengths(std::get<Leading>(call).source);
    libraries.openForDecompositions();
  }
  reserve(measure(call, getTeam()));
}

void Algebra::run(const Routine &call) {
  const DefaultFloatModes modes;
  const Libraries::Restraint restraint(libraries);
  Desk{getTeam(), getRoom()}.run(call);
}

bool Algebra::prepareApart(const Routine &call) {
  const size_t own = measure(call, getLoner());
  if (own * threads.count > maxBytesApart)
    return false;
  if (std::exchange(desks, threads.count) != threads.count)
    deskBytes = 0;
  deskBytes = std::max(deskBytes, own);
  reserve(deskBytes * threads.count);
  return true;
}

void Algebra::reserve(size_t wanted) {
  if (wanted <= bytes)
    return;
  memory.reset();
  bytes = 0;
  memory.reset(std::aligned_alloc(Workspace::alignment, wanted));
  if (!memory)
    throw Error(FUSESTEP_OUT_OF_MEMORY, "cannot allocate ", wanted,
                " bytes of workspace for linear algebra");
  bytes = wanted;
}

} // namespace fusestep::runtime::cpu
