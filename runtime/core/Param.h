// A parameter: its buffers, and the plan that they call for.

#ifndef FUSESTEP_RUNTIME_CORE_PARAM_H
#define FUSESTEP_RUNTIME_CORE_PARAM_H

#include "runtime/core/Group.h"
#include "runtime/core/Job.h"
#include "runtime/cpu/Memory.h"

#include <functional>
#include <list>
#include <optional>

namespace fusestep::runtime {

/// Checks a descriptor, and that a GPU's tensor is really there.
Tensor importTensor(const fusestep_tensor &descriptor);

/// Buffers are often bound anew for every step, mostly to the same layout, so
/// what follows from layouts is worked out only when one changes. Errors here
/// do not name the parameter; the optimizer adds that.
class Param {
public:
  struct Binding {
    std::string name;
    std::optional<Tensor> tensor;
    /// Set where the runtime allocated the tensor.
    Memory memory;
    /// What it was last written in. Two formats may share a layout.
    std::string format;
  };

  /// A state buffer that the plan needs.
  struct Need {
    Binding *binding;
    Tensor layout;
    bool paged;
  };

  using Allocator = std::function<Memory(const Need &)>;

  Param(size_t group, std::string label)
      : group(group), label(std::move(label)) {}

  /// Returns whether this moved the weight.
  bool bind(std::string_view buffer, const fusestep_tensor *descriptor);

  /// Finds the plan, compiling it if need be.
  const Plan &choosePlan(const Rule &rule, const Group &settings);

  // These follow choosePlan.

  /// The step count comes first.
  [[nodiscard]] std::span<const Need> getNeeds() const { return needs; }
  std::span<const fusestep_state> describeState();
  /// Checks the buffers against the plan, and allocates missing state.
  void complete(const Group &settings, const Allocator &allocate);
  /// Follow complete, once the call that needed it has succeeded or failed.
  void commit(const Group &settings);
  void rollBack();

  [[nodiscard]] Job makeJob(const Group &settings) const;
  /// The GPU that has any of the tensors, or else the CPU.
  [[nodiscard]] fusestep_device getDevice() const {
    return (copy && copy->isOnGpu() ? copy : weight)->device;
  }

  size_t group;
  /// How messages refer to it.
  std::string label;
  std::optional<Tensor> weight;
  std::optional<Tensor> grad;
  /// The weight may overlap another parameter's.
  bool aliased = false;

private:
  Binding &findState(std::string_view name);
  void verifyOperands() const;
  void verifyState(const Group &settings) const;
  const Tensor *findTensor(const Plan::Buffer &buffer);

  std::optional<Tensor> copy;
  std::list<Binding> state;

  const Plan *plan = nullptr;
  uint64_t planRevision = 0;
  std::vector<Need> needs;
  std::vector<fusestep_state> description;
  /// The strides in `description`, which must outlive a binding.
  std::vector<Shape> describedStrides;

  /// Empty until the buffers have been checked.
  std::vector<const Tensor *> tensors;
  bool flat = true;
  /// Allocated by a call that may yet fail.
  std::vector<Binding *> provisional;
  bool committed = false;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PARAM_H
