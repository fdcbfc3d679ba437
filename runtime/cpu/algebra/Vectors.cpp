#include "runtime/cpu/algebra/Vectors.h"

#include <array>

namespace fusestep::runtime::cpu {
namespace {

FUSESTEP_CLONE_FOR_CPUS
double sumProducts(const double *x, const double *y, int64_t begin,
                   int64_t end) {
  std::array<Dots, padding / 4> dots{};
  for (int64_t i = begin; i < end; i += padding)
    for (int64_t j = 0; j < padding; j += 4)
      dots[j / 4].parts += asQuad(x + i + j) * asQuad(y + i + j);
  return Dots{(dots[0].parts + dots[1].parts) + (dots[2].parts + dots[3].parts)}
      .addUp();
}

FUSESTEP_CLONE_FOR_CPUS
void subtractMultiple(const double *x, double factor, double *y, int64_t begin,
                      int64_t end) {
  for (int64_t i = begin; i < end; i += padding)
    for (int64_t j = 0; j < padding; j += 4)
      asQuad(y + i + j) -= factor * asQuad(x + i + j);
}

} // namespace

double dot(const double *x, const double *y, int64_t begin, int64_t end) {
  return sumProducts(x, y, begin - begin % padding, end);
}

void subtractAlong(const double *x, double weight, double *y, int64_t begin,
                   int64_t end) {
  subtractMultiple(x, weight * dot(x, y, begin, end), y,
                   begin - begin % padding, end);
}

} // namespace fusestep::runtime::cpu
