#include "runtime/core/Optimizer.h"

namespace fusestep::runtime {

size_t Optimizer::addGroup() {
  groupSizes.resize(groups.size() + 1);
  groups.emplace_back(*rule);
  return groups.size() - 1;
}

Group &Optimizer::getGroup(size_t index) {
  if (index >= groups.size())
    refuse("there is no group ", index, "; the optimizer has ", groups.size());
  return groups[index];
}

Param &Optimizer::getParam(size_t index) {
  if (index >= params.size())
    refuse("there is no parameter ", index, "; the optimizer has ",
           params.size());
  return params[index];
}

size_t Optimizer::addParam(size_t group, const char *name,
                           const fusestep_tensor *weight) {
  getGroup(group);
  Param param(group, name ? concat("parameter '", name, "'")
                          : concat("parameter ", groupSizes[group],
                                   " of group ", group));
  weightsMoved |= naming(param, [&] { return param.bind("param", weight); });
  params.push_back(std::move(param));
  ++groupSizes[group];
  return params.size() - 1;
}

void Optimizer::bind(size_t index, std::string_view buffer,
                     const fusestep_tensor *tensor) {
  Param &param = getParam(index);
  try {
    weightsMoved |= param.bind(buffer, tensor);
  } catch (const Error &error) {
    refuse(param.label, ", buffer '", buffer, "': ", error.what());
  }
}

std::span<const fusestep_state> Optimizer::describeState(size_t index) {
  Param &param = getParam(index);
  naming(param, [&] { choosePlan(param); });
  return param.describeState();
}

void Optimizer::markAliases() {
  std::vector<std::tuple<std::byte *, std::byte *, Param *>> spans;
  for (Param &param : params) {
    param.aliased = false;
    if (param.weight && param.weight->elements > 0)
      spans.push_back(
          std::tuple_cat(param.weight->getBounds(), std::tuple(&param)));
  }
  std::ranges::sort(spans);
  std::byte *reach = nullptr;
  Param *furthest = nullptr;
  for (const auto &[begin, end, param] : spans) {
    if (furthest && begin < reach)
      param->aliased = furthest->aliased = true;
    if (!furthest || end > reach) {
      reach = end;
      furthest = param;
    }
  }
  weightsMoved = false;
}

void Optimizer::complete(Param &param) {
  choosePlan(param);
  param.complete(groups[param.group], [this](const Param::Need &need) {
    const size_t bytes = need.layout.countBytes();
    if (need.layout.isOnGpu())
      return getGpu(need.layout.device.index).allocateZeros(bytes, need.paged);
    return need.paged ? cpu::mapZeros(bytes) : cpu::allocateZeros(bytes);
  });
}

/// The host checks requirements, wherever the step runs. They involve only the
/// group's settings, so any variant's scalar phase will do.
void Optimizer::addRequirements(const Param &param, const Plan &plan) {
  if (!plan.hasRequirements ||
      (!jobs.empty() && jobs.back().group == param.group))
    return;
  const Group &group = groups[param.group];
  jobs.push_back(
      {plan.image ? &rule->getPlan(group.getVariant(*param.weight)) : &plan,
       &group, param.group});
}

void Optimizer::prepare() {
  jobs.clear();
  for (Param &param : params)
    if (param.weight)
      naming(param, [&] { addRequirements(param, choosePlan(param)); });
  backend.prepare(jobs);
}

void Optimizer::addJob(Param &param) {
  complete(param);
  const Job job = param.makeJob(groups[param.group]);
  if (!job.plan->image)
    counters.push_back(job.counter);
  if (const fusestep_device device = param.getDevice();
      device.kind == FUSESTEP_CUDA) {
    getGpu(device.index).addJob(job);
    addRequirements(param, *job.plan);
  } else {
    jobs.push_back(job);
  }
}

void Optimizer::step() {
  if (weightsMoved)
    markAliases();
  jobs.clear();
  counters.clear();
  for (auto &[index, gpu] : gpus)
    gpu.forgetJobs();
  transact([&] {
    for (Param &param : params)
      if (param.grad)
        naming(param, [&] { addJob(param); });
    backend.prepare(jobs);
    for (auto &[index, gpu] : gpus)
      gpu.prepare(/*worksOnHost=*/!counters.empty());
    for (Param &param : params)
      if (param.grad)
        param.commit(groups[param.group]);
  });

  // Nothing has been written so far, and from here on only CUDA can fail.
  backend.run();
  for (auto &[index, gpu] : gpus)
    gpu.run(backend);
  for (int64_t *counter : counters)
    ++*counter;
}

} // namespace fusestep::runtime
