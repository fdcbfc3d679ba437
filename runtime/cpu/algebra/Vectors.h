// Arithmetic on vectors of f64 that are padded with zeros. Sums are taken in a
// fixed order.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_VECTORS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_VECTORS_H

#include "fusestep/clones.hpp"

#include <cstdint>

namespace fusestep::runtime::cpu {

constexpr int64_t padding = 16;

constexpr int64_t pad(int64_t length) {
  return (length + padding - 1) / padding * padding;
}

using Quad [[gnu::vector_size(32), gnu::may_alias]] = double;

/// The address is a multiple of four numbers into a vector from a Workspace.
inline Quad &asQuad(double *numbers) {
  return *reinterpret_cast<Quad *>(numbers);
}
inline const Quad &asQuad(const double *numbers) {
  return *reinterpret_cast<const Quad *>(numbers);
}

/// A dot product under way.
struct Dots {
  [[nodiscard]] double addUp() const {
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }

  Quad parts;
};

/// `x` is zero before `begin`, and `end` is a padded length.
double dot(const double *x, const double *y, int64_t begin, int64_t end);

/// y -= weight * dot(x, y) * x, on the same terms.
void subtractAlong(const double *x, double weight, double *y, int64_t begin,
                   int64_t end);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_VECTORS_H
