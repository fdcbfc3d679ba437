#include "compiler/Check/Allowance.h"

#include <cmath>

namespace fusestep::checker {

using interpreter::Rounding;

double getDistance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isnan(a - b) ? HUGE_VAL : std::fabs(a - b);
}

Allowance::Allowance(const Format &format, bool nonnegative, bool stochastic,
                     const Array &exact)
    : format(&format), nonnegative(nonnegative), stochastic(stochastic),
      exact(exact.values), allowed(exact.values.size()) {
  widen(exact, {}, 0);
}

void Allowance::widen(Array other, Rounding rounding, uint64_t site) {
  const std::vector<double> computed = other.values;
  // A format need not take the nearest code, so both sides of an edge count.
  const bool nudges =
      rounding.kind == Rounding::Noisy && !format->quantize.empty();
  const double nudge = nudges ? 0x1p-12 : 0;
  rounding.perturb(other, site, nudge, &other);
  const double slack =
      format->bits == 64 ? 0x1p-40 : Rounding::single + 2 * nudge;
  const auto admit = [&](const Array &stored) {
    for (size_t i = 0; i < exact.size(); ++i) {
      // An overflow in storage excuses only the same overflow.
      const double loss = std::isfinite(stored.values[i])
                              ? getDistance(stored.values[i], exact[i])
                              : 0;
      const double size = std::isfinite(exact[i]) ? std::fabs(exact[i]) : 0;
      allowed[i] =
          std::fmax(allowed[i], loss + 2 * getDistance(computed[i], exact[i]) +
                                    slack * size + 0x1p-126);
    }
  };
  admit(store(*format, nonnegative, other));
  if (stochastic && format->bits < 32)
    admit(storeAcross(*format, nonnegative, other));
}

std::optional<size_t> Allowance::findStray(const Array &got) const {
  for (size_t i = 0; i < exact.size(); ++i) {
    const double value = got.values[i];
    const bool overflowed =
        format->real && format->bits < 32 && std::isinf(value) &&
        value == format->real->round(exact[i] * (1 + 0x1p-16));
    if (getDistance(value, exact[i]) > allowed[i] && !overflowed)
      return i;
  }
  return std::nullopt;
}

} // namespace fusestep::checker
