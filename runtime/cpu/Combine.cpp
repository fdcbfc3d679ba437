#include "runtime/cpu/Combine.h"

#include <algorithm>
#include <cmath>

namespace fusestep::runtime::cpu {
namespace {

/// Calls `action` with the function for a sum, a maximum or a minimum. The last
/// two pass over a NaN in their second argument.
template <typename Action> void dispatch(Plan::Combine combine, Action action) {
  if (combine == Plan::Combine::Sum)
    action(std::plus<double>());
  else if (combine == Plan::Combine::Max)
    action([](double a, double b) { return std::max(a, b); });
  else
    action([](double a, double b) { return std::min(a, b); });
}

double findQuantile(const Pooling &pooling,
                    std::vector<std::pair<double, double>> &ranked) {
  ranked.clear();
  double whole = 0;
  for (const double *share : pooling.shares) {
    whole += share[1];
    if (!std::isnan(share[0] + share[1] * 0))
      ranked.emplace_back(share[0], share[1]);
  }
  std::ranges::sort(ranked);
  const double wanted = pooling.shares.front()[2] * whole;
  double running = 0;
  for (const auto &[value, weight] : ranked) {
    running += weight;
    if (running >= wanted)
      return value;
  }
  return ranked.size() < pooling.shares.size() ? NAN : ranked.back().first;
}

} // namespace

double getIdentity(Plan::Combine combine) {
  if (combine == Plan::Combine::Sum)
    return 0;
  return combine == Plan::Combine::Max ? -HUGE_VAL : HUGE_VAL;
}

template <typename Real>
void fold(Plan::Combine combine, const Real *partials, int64_t count,
          int64_t length, Real *total) {
  constexpr int64_t strip = 256;
  dispatch(combine, [&](auto apply) {
    for (int64_t first = 0; first < length; first += strip) {
      const int64_t width = std::min(strip, length - first);
      std::array<double, strip> sums; // NOLINT(*-member-init)
      std::fill_n(sums.begin(), width, getIdentity(combine));
      for (int64_t part = 0; part < count; ++part)
        for (int64_t i = 0; i < width; ++i)
          sums[i] = apply(sums[i], partials[(part * length) + first + i]);
      std::copy_n(sums.begin(), width, total + first);
    }
  });
}

template void fold(Plan::Combine, const float *, int64_t, int64_t, float *);
template void fold(Plan::Combine, const double *, int64_t, int64_t, double *);

void pool(const Pooling &pooling,
          std::vector<std::pair<double, double>> &room) {
  double result = getIdentity(pooling.combine);
  if (pooling.combine == Plan::Combine::Quantile)
    result = findQuantile(pooling, room);
  else
    dispatch(pooling.combine, [&](auto apply) {
      for (const double *share : pooling.shares)
        result = apply(result, *share);
    });
  for (double *slot : pooling.results)
    *slot = result;
}

} // namespace fusestep::runtime::cpu
