// How far a stored value may be from the interpreter's. No fixed tolerance says
// that for every rule: a sign may flip, or a difference cancel. So it is
// measured, on steps that have noise in place of rounding.

#ifndef FUSESTEP_COMPILER_CHECK_ALLOWANCE_H
#define FUSESTEP_COMPILER_CHECK_ALLOWANCE_H

#include "compiler/Check/Storage.h"
#include "interpreter/Step.h"

namespace fusestep::checker {

/// Zero if they are the same infinity, or both NaN.
double getDistance(double a, double b);

/// For each element of a weight or a state.
class Allowance {
public:
  /// At first it is what storing `exact` loses.
  Allowance(const Format &format, bool nonnegative, bool stochastic,
            const Array &exact);

  /// Allows for all that could have been stored, had arithmetic given `other`.
  void widen(Array other, interpreter::Rounding rounding, uint64_t site);

  /// The first element that is too far off.
  [[nodiscard]] std::optional<size_t> findStray(const Array &got) const;
  [[nodiscard]] double get(size_t element) const { return allowed[element]; }

private:
  const Format *format;
  bool nonnegative;
  bool stochastic;
  std::vector<double> exact;
  std::vector<double> allowed;
};

} // namespace fusestep::checker

#endif // FUSESTEP_COMPILER_CHECK_ALLOWANCE_H
