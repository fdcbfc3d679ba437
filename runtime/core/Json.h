// Reading and writing the JSON of signatures, plans and saved state.

#ifndef FUSESTEP_RUNTIME_CORE_JSON_H
#define FUSESTEP_RUNTIME_CORE_JSON_H

#include <boost/json.hpp>

namespace fusestep::runtime {

namespace json = boost::json;

/// Throws if the member is missing or of another type.
template <typename T>
T member(const json::value &object, std::string_view key) {
  return json::value_to<T>(object.at(key));
}

// Reals travel as text, which is exact and can be infinite or NaN.
double parseReal(const json::value &text);
std::string formatReal(double value);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_JSON_H
