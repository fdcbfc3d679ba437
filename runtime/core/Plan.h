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
    fusestep_kernel kernel;
    std::vector<std::string> requirements;
  };

  explicit Plan(const fusestep_program &program);

  /// Zero in a plan without blocks.
  int64_t block = 0;
  /// The length of the buffer with the role Scalars, if there is one.
  int64_t scalarSlots = 0;
  std::vector<Buffer> buffers;
  std::vector<Phase> phases;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PLAN_H
