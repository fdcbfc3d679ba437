#include "runtime/core/Json.h"

#include "runtime/core/Error.h"

// Compiled in, so that the runtime needs no Boost library.
#include <boost/json/src.hpp>

#include <array>
#include <charconv>

namespace fusestep::runtime {

double parseReal(const json::value &text) {
  const json::string &digits = text.as_string();
  double value = 0;
  const auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end())
    refuse("expected a number, found ", text);
  return value;
}

std::string formatReal(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}

} // namespace fusestep::runtime
