// Any text compiles, or is refused with a reason.

#include "fusestep/compiler.h"

#include <array>
#include <cstdlib>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string text(data, data + size);
  // Other text would be taken for a path, and only shipped files may be read.
  if (text.substr(0, text.find('\0')).find("optim.rule @") ==
          std::string::npos ||
      text.find("\"/") != std::string::npos)
    return -1;
  // Stopping short of LLVM leaves the time for this project's code.
  constexpr std::array<std::array<const char *, 4>, 4> variants = {{
      {"emit=vector"},
      {"emit=cuda", "target=cuda"},
      {"emit=vector", "state-format=mulaw4", "rounding=stochastic"},
      {"emit=plan", "sharded=rows", "clip"},
  }};
  const fusestep_status status = fusestep_compile(
      text.c_str(), variants[size % variants.size()].data(),
      [](void *, const char *, size_t) {}, nullptr);
  if (status != FUSESTEP_OK && *fusestep_last_error() == '\0')
    std::abort();
  return 0;
}
