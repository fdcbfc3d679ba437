// Groups of parameters under one rule.

#ifndef FUSESTEP_RUNTIME_CORE_OPTIMIZER_H
#define FUSESTEP_RUNTIME_CORE_OPTIMIZER_H

#include "runtime/core/Error.h"
#include "runtime/core/Liaison.h"
#include "runtime/core/Param.h"
#include "runtime/cuda/Backend.h"

#include <deque>

namespace fusestep::runtime {

/// Calls `action`, and puts `label` on any error.
template <typename Action>
decltype(auto) naming(std::string_view label, const Action &action) {
  try {
    return action();
  } catch (const Error &error) {
    throw Error(error.status, label, ": ", error.what());
  }
}

/// Step.cpp has the methods that step.
class Optimizer {
public:
  explicit Optimizer(std::shared_ptr<const Rule> rule);
  Optimizer(const Optimizer &) = delete;
  Optimizer &operator=(const Optimizer &) = delete;
  ~Optimizer() = default;

  size_t addGroup();
  Group &getGroup(size_t index);

  size_t addParam(size_t group, const char *name,
                  const fusestep_tensor *weight);
  void bind(size_t index, std::string_view buffer,
            const fusestep_tensor *tensor);
  void setShard(size_t index, const fusestep_shard *shard);
  std::span<const fusestep_state> describeState(size_t index);
  /// Follows describeState.
  const States::Need &getNeed(size_t index, size_t state);

  void bindGroup(size_t group, std::string_view name,
                 const fusestep_tensor *tensor);
  /// With the needs of the group's first weight, if it has one.
  Commons &findCommons(size_t group);

  void setLossScale(const fusestep_tensor *scale,
                    const fusestep_tensor *overflow);

  void prepare();
  void step();
  void stepParam(size_t index);

  /// The parameter's plan under its group's present settings.
  const Plan &choosePlan(Param &param) {
    return param.choosePlan(*rule, groups[param.group]);
  }

  cuda::Backend &getGpu(int32_t index) {
    return gpus.try_emplace(index, index).first->second;
  }

  /// The value of one f32 or f64, for which it may have to wait.
  double readReal(const Tensor &tensor);

  /// Calls `action`. If it throws, frees the state that it allocated.
  template <typename Action> void transact(const Action &action) {
    try {
      action();
    } catch (...) {
      for (Param &param : params)
        param.rollBack();
      for (Commons &each : commons)
        each.state.rollBack();
      throw;
    }
  }

  std::shared_ptr<const Rule> rule;
  std::vector<Group> groups;
  // Deques, since these point into themselves and each other.
  std::deque<Commons> commons;
  std::deque<Param> params;
  cpu::Backend backend;
  const Allocator allocate;
  fusestep_collectives collectives{};

private:
  Param &getParam(size_t index);
  void markAliases();

  void beginStep();
  Work &getWork(fusestep_device device);
  void addRequirements(Param &param);
  void addJob(Param &param);
  void addGroupWork();
  /// Fits collectives into the work. Returns whether any moves tensors.
  bool arrangeCollectives();
  /// Returns false if the step is known to be skipped.
  bool applyLossScale(bool onHost);
  /// Does all that can still be refused.
  void prepareWork();
  void runWork();

  /// The numbers of each group's parameters.
  std::vector<std::vector<size_t>> members;
  bool weightsMoved = false;
  std::optional<Tensor> lossScale;
  std::optional<Tensor> overflow;
  /// Whether any parameter has been a shard.
  bool sharded = false;
  /// By GPU, or -1 for the host, and by stream: steps inside backward may be on
  /// several streams at once, and must not share room.
  std::map<std::pair<int32_t, cuda::Stream>, Liaison> liaisons;
  /// After the parameters, so that a GPU is done with state before that is
  /// freed.
  std::map<int32_t, cuda::Backend> gpus;
  // Kept between steps for their capacity: the host's work, and the step counts
  // that the host raises.
  Work work;
  std::vector<int64_t *> counters;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_OPTIMIZER_H
