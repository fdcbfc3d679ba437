// One compiled variant of a rule: its buffers, phases and kernels.

#ifndef FUSESTEP_RUNTIME_CORE_PLAN_H
#define FUSESTEP_RUNTIME_CORE_PLAN_H

#include "fusestep/abi.h"

#include <string>
#include <vector>

namespace fusestep::runtime {

/// The dialect's reference describes these, under `optim.buffer` and
/// `optim.phase`.
struct Plan {
  enum class Role : uint8_t { Param, Grad, Copy, State, Step, Hypers, Scalars };
  enum class Extent : uint8_t { Group, Tensor, Block, Element };
  enum class Kind : uint8_t { Scalar, Sweep };

  struct Buffer {
    std::string name;
    Role role;
    fusestep_dtype dtype;
    Extent extent;
    int64_t slots;
    bool read;
    bool written;
  };

  struct Phase {
    Kind kind;
    std::string name;
    /// Null in a plan for a GPU.
    fusestep_kernel kernel;
    std::vector<std::string> requirements;
  };

  explicit Plan(const fusestep_program &program);

  /// The first and the number of the units of `buffer` that hold `count`
  /// elements from `first`.
  [[nodiscard]] std::pair<int64_t, int64_t>
  getUnits(const Buffer &buffer, int64_t first, int64_t count) const {
    if (buffer.extent == Extent::Block)
      return {first / block, (count + block - 1) / block};
    return {first, count};
  }

  /// The kernels for a GPU; null in a plan for the CPU.
  const void *image;
  bool hasRequirements = false;
  /// Zero in a plan without blocks.
  int64_t block = 0;
  /// The length of the buffer with the role Scalars, if there is one.
  int64_t scalarSlots = 0;
  std::vector<Buffer> buffers;
  std::vector<Phase> phases;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PLAN_H
