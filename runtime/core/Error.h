// Failures inside the runtime. CApi.cpp turns them into statuses.

#ifndef FUSESTEP_RUNTIME_CORE_ERROR_H
#define FUSESTEP_RUNTIME_CORE_ERROR_H

#include "fusestep/runtime.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace fusestep::runtime {

template <typename... Parts> std::string concat(const Parts &...parts) {
  std::ostringstream text;
  // The host's locale might group digits, and saved state holds such text.
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return std::move(text).str();
}

/// The projections of `items`, with commas between.
template <typename Items, typename Project = std::identity>
std::string join(Items &&items, Project project = {}) {
  std::string text;
  for (const auto &item : items)
    text += concat(text.empty() ? "" : ", ", std::invoke(project, item));
  return text;
}

class Error : public std::runtime_error {
public:
  template <typename... Parts>
  explicit Error(fusestep_status status, const Parts &...parts)
      : std::runtime_error(concat(parts...)), status(status) {}

  fusestep_status status;
};

template <typename... Parts> [[noreturn]] void refuse(const Parts &...parts) {
  throw Error(FUSESTEP_INVALID, parts...);
}

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_ERROR_H
