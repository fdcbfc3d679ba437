// Any file is opened and its plans read, or it is refused. Its code is not run.

#include "Sample.h"

#include "fusestep/bundle.h"
#include "fusestep/compiler.hpp"

#include <array>

namespace {

fusestep::fuzz::Sample sample;

} // namespace

extern "C" int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  constexpr std::array<const char *, 4> settings = {"emit=bundle", "arch=avx2",
                                                    "clip"};
  std::string bytes;
  fusestep::check(fusestep_compile(
      "adafactor", settings.data(),
      [](void *to, const char *data, size_t size) {
        static_cast<std::string *>(to)->assign(data, size);
      },
      &bytes));
  sample = {bytes, *argc, *argv};
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string bytes = sample.vary(data, size);
  fusestep_rule *opened = nullptr;
  if (fusestep_bundle_open_memory(bytes.data(), bytes.size(), &opened) !=
      FUSESTEP_OK)
    return 0;
  const fusestep::Rule rule(opened);
  std::array<float, 6> weight{};
  try {
    fusestep::Optimizer optimizer(rule);
    optimizer.addGroup();
    optimizer.setHyper(0, "max_grad_norm", 1);
    optimizer.addParam(0, {weight.data(), FUSESTEP_F32, {2, 3}});
    optimizer.stateLayout(0);
    optimizer.groupStateLayout(0);
  } catch (const fusestep::Error &) { // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
