// A step first gathers and checks all of its work, and only then writes.

#include "runtime/core/Optimizer.h"

namespace fusestep::runtime {

void Optimizer::beginStep() {
  work.clear();
  counters.clear();
  for (auto &[index, gpu] : gpus)
    gpu.forgetWork();
}

Work &Optimizer::getWork(fusestep_device device) {
  return device.kind == FUSESTEP_CUDA ? getGpu(device.index).launched : work;
}

/// The host checks requirements, wherever the step runs.
void Optimizer::addRequirements(Param &param) {
  if (!choosePlan(param).hasRequirements ||
      (!work.jobs.empty() && work.jobs.back().group == param.group))
    return;
  const Group &group = groups[param.group];
  work.jobs.push_back({&param.getChecker(*rule, group), &group, param.group});
}

void Optimizer::prepare() {
  beginStep();
  for (Param &param : params)
    if (param.weight)
      naming(param.label, [&] { addRequirements(param); });
  backend.prepare(work);
}

void Optimizer::addJob(Param &param) {
  if (param.ahead)
    refuse("it has been stepped by itself already, and its group has not; step "
           "the optimizer without this gradient first");
  const Plan &plan = choosePlan(param);
  param.complete(allocate);
  Commons &shared = commons[param.group];
  if (plan.involvesGroup())
    shared.join(plan, param.shares.tensor, !param.isEmpty(), allocate);
  const Job job = param.makeJob(groups[param.group], shared);
  if (!plan.image)
    counters.push_back(job.counter);
  const fusestep_device device = param.getDevice();
  if (device.kind == FUSESTEP_CPU) {
    work.jobs.push_back(job);
    return;
  }
  cuda::Backend &gpu = getGpu(device.index);
  if (plan.image || plan.isLocal())
    (plan.image ? gpu.launched : gpu.offloaded).jobs.push_back(job);
  else
    work.jobs.push_back(gpu.courier.admit(job));
  addRequirements(param);
}

void Optimizer::addGroupWork() {
  const Commons *global = nullptr;
  for (size_t group = 0; group < groups.size(); ++group)
    if (Commons &shared = commons[group]; shared.hasShares())
      naming(concat("group ", group), [&] {
        shared.addTo(getWork(shared.getDevice()), groups[group], group, global);
      });
  const auto sort = [](Work &each) {
    std::ranges::sort(each.poolings, {}, &Pooling::segment);
  };
  sort(work);
  for (auto &[index, gpu] : gpus)
    sort(gpu.launched);
}

bool Optimizer::arrangeCollectives() {
  bool loans = false;
  const auto arrange = [&](Liaison &liaison, fusestep_device device) {
    liaison.arrange(getWork(device), device, collectives, allocate);
    loans |= liaison.hasLoans();
  };
  arrange(liaisons[{-1, nullptr}], {});
  for (const auto &[index, gpu] : gpus)
    arrange(liaisons[{index, gpu.stream}], {FUSESTEP_CUDA, index});
  return loans;
}

bool Optimizer::applyLossScale(bool onHost) {
  if (!lossScale && !overflow)
    return true;
  // Kernels read a tensor themselves if all of them run where it is.
  const auto staysOnGpu = [&](const Tensor &tensor) {
    return tensor.isOnGpu() && counters.empty() && work.poolings.empty() &&
           work.closings.empty() &&
           std::ranges::all_of(gpus, [&](const auto &gpu) {
             return gpu.first == tensor.device.index ||
                    gpu.second.launched.empty();
           });
  };
  if (lossScale) {
    const bool stays = staysOnGpu(*lossScale);
    const double value = stays ? 1 : readReal(*lossScale);
    for (Group &group : groups)
      group.setLossScale(value, stays ? &*lossScale : nullptr);
  }
  if (!overflow)
    return true;
  if (onHost || !staysOnGpu(*overflow))
    return readReal(*overflow) == 0;
  getWork(overflow->device).overflow =
      reinterpret_cast<const float *>(overflow->data);
  return true;
}

void Optimizer::prepareWork() {
  const bool lends = sharded && arrangeCollectives();
  // Only kernels can be told to skip a step, so the host decides for loans.
  if (!applyLossScale(/*onHost=*/lends))
    beginStep();
  backend.prepare(work);
  for (auto &[index, gpu] : gpus)
    gpu.prepare(/*worksOnHost=*/!counters.empty());
}

/// Nothing has been written so far. Now only CUDA, a library or a collective
/// can fail.
void Optimizer::runWork() {
  backend.run();
  for (auto &[index, gpu] : gpus)
    gpu.run(backend);
  for (int64_t *counter : counters)
    ++*counter;
}

void Optimizer::step() {
  if (weightsMoved)
    markAliases();
  beginStep();
  for (Commons &shared : commons)
    shared.begin();
  transact([&] {
    for (Param &param : params)
      naming(param.label, [&] {
        if (param.grad)
          addJob(param);
        else if (param.ahead)
          commons[param.group].join(*param.ahead, param.shares.tensor,
                                    /*counts=*/true, allocate);
      });
    addGroupWork();
    prepareWork();
  });
  for (Param &param : params) {
    param.ahead = nullptr;
    if (param.grad)
      param.state.commit();
  }
  for (Commons &shared : commons)
    shared.state.commit();
  runWork();
}

void Optimizer::stepParam(size_t index) {
  Param &param = getParam(index);
  const Plan *plan = nullptr;
  beginStep();
  commons[param.group].begin();
  transact([&] {
    naming(param.label, [&] {
      if (!param.grad)
        refuse("no gradient is bound");
      plan = &choosePlan(param);
      if (plan->waitsForPools())
        throw Error(FUSESTEP_UNSUPPORTED,
                    "it cannot be stepped by itself, since its update depends "
                    "on other tensors' gradients, as with max_grad_norm");
      addJob(param);
    });
    prepareWork();
  });
  param.state.commit();
  commons[param.group].state.commit();
  const bool skipped = counters.empty() && getWork(param.getHome()).empty();
  if (plan->involvesGroup() && !param.isEmpty() && !skipped)
    param.ahead = plan;
  runWork();
}

} // namespace fusestep::runtime
