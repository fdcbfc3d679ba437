// A parameter: its buffers, and the plan that they call for.

#ifndef FUSESTEP_RUNTIME_CORE_PARAM_H
#define FUSESTEP_RUNTIME_CORE_PARAM_H

#include "runtime/core/Commons.h"

namespace fusestep::runtime {

/// Buffers are often bound anew for every step, mostly to the same layout, so
/// what follows from layouts is worked out only when one changes. Errors here
/// do not name the parameter; the optimizer adds that.
class Param {
public:
  /// `number` counts the parameters of all groups.
  Param(size_t number, size_t group, std::string label)
      : group(group), label(std::move(label)), number(number) {}

  /// Returns whether this moved the weight.
  bool bind(std::string_view buffer, const fusestep_tensor *descriptor);

  void setShard(const fusestep_shard *descriptor);

  /// Finds the plan, compiling it if need be, and lists the state's needs. The
  /// step count comes first.
  const Plan &choosePlan(const Rule &rule, const Group &settings);

  // These follow choosePlan.

  /// A plan for the CPU with the same requirements.
  const Plan &getChecker(const Rule &rule, const Group &settings);
  /// Checks the buffers against the plan, and allocates missing state.
  void complete(const Allocator &allocate);
  /// Follows complete, if the call that needed it has failed.
  void rollBack();

  /// Follows complete, and the group's.
  Job makeJob(const Group &settings, Commons &commons);
  /// Whether the weight has no elements, on any rank.
  [[nodiscard]] bool isEmpty() const {
    return Grid{facts[FUSESTEP_FACT_MATRICES], facts[FUSESTEP_FACT_ROWS],
                facts[FUSESTEP_FACT_COLUMNS]}
               .countItems() == 0;
  }
  /// Where the plan runs and the state is.
  [[nodiscard]] fusestep_device getHome() const {
    return state.needs.front().layout.device;
  }
  /// The GPU that has any of the tensors, or else the CPU.
  [[nodiscard]] fusestep_device getDevice() const {
    return (copy && copy->isOnGpu() ? copy : weight)->device;
  }

  size_t group;
  /// How messages refer to it.
  std::string label;
  std::optional<Tensor> weight;
  std::optional<Tensor> grad;
  /// Follows choosePlan.
  std::optional<Outline> outline;
  States state;
  /// What it brings to its group's pools.
  Owned shares;
  /// The plan that it has been stepped by, while its group's part is still due.
  const Plan *ahead = nullptr;
  /// The weight may overlap another parameter's.
  bool aliased = false;

private:
  /// Whether a library can use the weight and the gradient where they are.
  [[nodiscard]] bool suitsLibrary() const;
  [[nodiscard]] std::vector<std::string> getVariant(const Group &settings,
                                                    bool copies) const;
  void listNeeds(const Plan &chosen, const Group &settings,
                 fusestep_device device);
  void verifyOperands() const;
  void findTensors(Commons &commons);
  const Tensor *findTensor(const Plan::Buffer &buffer, Commons &commons);

  size_t number;
  std::optional<Tensor> copy;
  std::unique_ptr<Shard> shard;

  const Plan *plan = nullptr;
  const Plan *checker = nullptr;
  uint64_t planRevision = 0;
  bool planCopies = false;
  Facts facts{};
  Grid shape{};
  bool ragged = false;

  bool completed = false;
  /// Empty until a job has been made of the buffers as they now are.
  std::vector<const Tensor *> tensors;
  bool flat = true;
  bool dense = true;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PARAM_H
