// Shared by the runtime and the compiler. Like abi.h, it is private.

#ifndef FUSESTEP_FLOAT_MODES_HPP
#define FUSESTEP_FLOAT_MODES_HPP

#include <cfenv>

namespace fusestep {

/// Keeps results, and folded constants, free of the rounding and flush-to-zero
/// modes that the host has set, perhaps on only some of its threads.
class DefaultFloatModes {
public:
  DefaultFloatModes() {
    fegetmode(&saved);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatModes(const DefaultFloatModes &) = delete;
  DefaultFloatModes &operator=(const DefaultFloatModes &) = delete;
  ~DefaultFloatModes() { fesetmode(&saved); }

private:
  femode_t saved{};
};

} // namespace fusestep

#endif // FUSESTEP_FLOAT_MODES_HPP
