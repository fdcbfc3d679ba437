// The boundary that no exception crosses.

#ifndef FUSESTEP_RUNTIME_CORE_GUARD_H
#define FUSESTEP_RUNTIME_CORE_GUARD_H

#include "fusestep/abi.h"
#include "runtime/core/Error.h"

namespace fusestep::runtime {

/// Runs `action` unless one of the `required` pointers is null.
template <typename Action>
fusestep_status guard(std::initializer_list<const void *> required,
                      const Action &action) noexcept {
  try {
    if (std::ranges::count(required, nullptr) > 0)
      refuse("a required argument is NULL");
    action();
    return FUSESTEP_OK;
  } catch (const Error &error) {
    return fusestep_fail(error.status, error.what());
  } catch (const std::bad_alloc &) {
    return fusestep_fail(FUSESTEP_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return fusestep_fail(FUSESTEP_SYSTEM, error.what());
  }
}

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_GUARD_H
