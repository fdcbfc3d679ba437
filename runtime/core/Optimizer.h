// Groups of parameters under one rule.

#ifndef FUSESTEP_RUNTIME_CORE_OPTIMIZER_H
#define FUSESTEP_RUNTIME_CORE_OPTIMIZER_H

#include "runtime/core/Error.h"
#include "runtime/core/Param.h"
#include "runtime/cuda/Backend.h"

#include <deque>

namespace fusestep::runtime {

/// Calls `action`, and puts the parameter's name on any error.
template <typename Action>
decltype(auto) naming(const Param &param, const Action &action) {
  try {
    return action();
  } catch (const Error &error) {
    throw Error(error.status, param.label, ": ", error.what());
  }
}

class Optimizer {
public:
  explicit Optimizer(std::shared_ptr<const Rule> rule)
      : rule(std::move(rule)) {}

  size_t addGroup();
  Group &getGroup(size_t index);

  size_t addParam(size_t group, const char *name,
                  const fusestep_tensor *weight);
  void bind(size_t index, std::string_view buffer,
            const fusestep_tensor *tensor);
  std::span<const fusestep_state> describeState(size_t index);

  void prepare();
  void step();

  /// The parameter's plan under its group's present settings.
  const Plan &choosePlan(Param &param) {
    return param.choosePlan(*rule, groups[param.group]);
  }

  /// Finds the parameter's plan, checks its buffers, and allocates missing
  /// state.
  void complete(Param &param);

  cuda::Backend &getGpu(int32_t index) {
    return gpus.try_emplace(index, index).first->second;
  }

  /// Calls `action`. If it throws, frees the state that it allocated.
  template <typename Action> void transact(const Action &action) {
    try {
      action();
    } catch (...) {
      for (Param &param : params)
        param.rollBack();
      throw;
    }
  }

  std::shared_ptr<const Rule> rule;
  std::vector<Group> groups;
  /// A deque, since parameters point into themselves.
  std::deque<Param> params;
  cpu::Backend backend;

private:
  Param &getParam(size_t index);
  void markAliases();
  void addRequirements(const Param &param, const Plan &plan);
  void addJob(Param &param);

  std::vector<size_t> groupSizes;
  bool weightsMoved = false;
  /// After the parameters, so that a GPU is done with state before that is
  /// freed.
  std::map<int32_t, cuda::Backend> gpus;
  // Kept between steps for their capacity: the host's jobs, and the step counts
  // that the host raises.
  std::vector<Job> jobs;
  std::vector<int64_t *> counters;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_OPTIMIZER_H
