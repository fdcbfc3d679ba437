// Any file is restored, or is refused and leaves the optimizer as it was.

#include "Sample.h"

#include "fusestep/compiler.hpp"

#include <sstream>
#include <unistd.h>

namespace {

using namespace fusestep;

/// It has state for elements, blocks, rows, tensors and its group.
struct Target {
  Target() {
    optimizer.addGroup();
    optimizer.setStateFormat(0, "dynamic8");
    optimizer.setOption(0, "min_8bit_size", 1);
    optimizer.setThreads(1);
    const std::array<std::vector<int64_t>, 2> shapes = {{{2, 3}, {6}}};
    for (size_t i = 0; i < shapes.size(); ++i) {
      optimizer.addParam(0, {weights[i].data(), FUSESTEP_F32, shapes[i]});
      optimizer.bind(i, "grad", {grad.data(), FUSESTEP_F32, shapes[i]});
    }
    optimizer.step();
    saved = save();
  }
  Target(const Target &) = delete;
  Target &operator=(const Target &) = delete;
  ~Target() { std::filesystem::remove(path); }

  std::string save() {
    optimizer.save(path);
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }
  bool restore(const std::string &bytes) const {
    std::ofstream(path) << bytes;
    return fusestep_restore(optimizer.get(), path.c_str()) == FUSESTEP_OK;
  }

  std::string path = std::filesystem::temp_directory_path() /
                     ("fusestep-fuzz-" + std::to_string(getpid()));
  std::array<std::array<float, 6>, 2> weights{};
  std::array<float, 6> grad = {1, -2, 3, -4, 5, -6};
  Optimizer optimizer{loadRule("automagic4")};
  std::string saved;
};

Target &getTarget() {
  static Target target;
  return target;
}

fuzz::Sample sample;

} // namespace

extern "C" int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  sample = {getTarget().saved, *argc, *argv};
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Target &target = getTarget();
  if (target.restore(sample.vary(data, size))) {
    // It may well refuse the values.
    fusestep_step(target.optimizer.get());
    if (!target.restore(target.saved))
      std::abort();
  } else if (target.save() != target.saved) {
    std::abort();
  }
  return 0;
}
