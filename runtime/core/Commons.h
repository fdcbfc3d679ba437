// What a group's parameters have in common: its state, and the pools.

#ifndef FUSESTEP_RUNTIME_CORE_COMMONS_H
#define FUSESTEP_RUNTIME_CORE_COMMONS_H

#include "runtime/core/Job.h"
#include "runtime/core/States.h"

namespace fusestep::runtime {

/// Tensors of a group may have different plans, but these agree on all that is
/// the group's. So any one of them, the leader, can stand for the rest.
class Commons {
public:
  /// Lists the state that `plan` needs, on the device that runs it.
  void follow(const Plan &plan, fusestep_device device);
  /// Then checks that state, and allocates what is missing.
  void complete(const Allocator &allocate);

  /// Null unless the buffer is the group's.
  const Tensor *findTensor(const Plan::Buffer &buffer);

  // A step calls these in turn.

  void begin() {
    joined = false;
    members.clear();
  }
  /// Takes in a parameter that has run, or will run, `plan`. The first leads.
  /// The shares of a tensor with no elements do not count.
  void join(const Plan &plan, const Tensor &shares, bool counts,
            const Allocator &allocate);
  [[nodiscard]] bool hasShares() const { return !members.empty(); }
  /// Adds the group's part to `work`. `global` is the group that last added a
  /// global pooling in this step, if any.
  void addTo(Work &work, const Group &settings, size_t group,
             const Commons *&global);

  [[nodiscard]] fusestep_device getDevice() const { return device; }

  States state;

private:
  const Plan *leader = nullptr;
  fusestep_device device{};
  bool joined = false;
  Owned pools;
  /// For the leader's closing phase.
  std::vector<const Tensor *> tensors;
  /// The shares of this step's parameters.
  std::vector<const double *> members;
  /// Where this step's poolings are in its work, in the order of the gathers.
  std::vector<size_t> poolings;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_COMMONS_H
