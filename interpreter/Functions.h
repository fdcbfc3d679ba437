// The operators that work on each element by itself, written from the dialect's
// reference. The compiler's own table of them is not used, since the
// interpreter is there to check it.

#ifndef FUSESTEP_INTERPRETER_FUNCTIONS_H
#define FUSESTEP_INTERPRETER_FUNCTIONS_H

#include "interpreter/Graph.h"

namespace fusestep::interpreter {

/// What kind of number an operator gives.
enum class Result : uint8_t {
  /// It is not one of these operators.
  None,
  Integer,
  /// An integer if its arguments are, and otherwise a real that needs rounding.
  Arithmetic,
  Rounded,
  /// One of its arguments, or else a real that needs no rounding.
  Exact,
};

struct Function {
  Result result = Result::None;
  double (*apply)(std::span<const double>) = nullptr;
};

Function getFunction(optim::Operator op);

/// The value of `random(stream)` for each element.
Array drawRandom(Shape shape, uint64_t seed, size_t parameter, int64_t step,
                 int32_t stream);

/// The output function of Steele, Lea and Flood's SplitMix.
inline uint64_t splitMix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_FUNCTIONS_H
