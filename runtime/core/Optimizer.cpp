#include "runtime/core/Optimizer.h"

#include <cstring>

namespace fusestep::runtime {

Optimizer::Optimizer(std::shared_ptr<const Rule> rule)
    : rule(std::move(rule)), allocate([this](const Tensor &layout, bool paged) {
        const size_t bytes = layout.countBytes();
        if (layout.isOnGpu())
          return getGpu(layout.device.index).allocateZeros(bytes, paged);
        return paged ? cpu::mapZeros(bytes) : cpu::allocateZeros(bytes);
      }) {}

size_t Optimizer::addGroup() {
  members.resize(groups.size() + 1);
  commons.resize(groups.size() + 1);
  groups.emplace_back(*rule).setUnscaled(lossScale.has_value());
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
  Param param(
      params.size(), group,
      name ? concat("parameter '", name, "'")
           : concat("parameter ", members[group].size(), " of group ", group));
  weightsMoved |=
      naming(param.label, [&] { return param.bind("param", weight); });
  members[group].push_back(params.size());
  try {
    params.push_back(std::move(param));
  } catch (...) {
    members[group].pop_back();
    throw;
  }
  return params.size() - 1;
}

void Optimizer::bind(size_t index, std::string_view buffer,
                     const fusestep_tensor *tensor) {
  Param &param = getParam(index);
  try {
    weightsMoved |= param.bind(buffer, tensor);
  } catch (const Error &error) {
    throw Error(error.status, param.label, ", buffer '", buffer,
                "': ", error.what());
  }
}

void Optimizer::setShard(size_t index, const fusestep_shard *shard) {
  Param &param = getParam(index);
  naming(param.label, [&] { param.setShard(shard); });
  sharded |= shard != nullptr;
}

const States::Need &Optimizer::getNeed(size_t index, size_t state) {
  return getParam(index).state.needs.at(state);
}

std::span<const fusestep_state> Optimizer::describeState(size_t index) {
  Param &param = getParam(index);
  naming(param.label, [&] { choosePlan(param); });
  return param.state.describe();
}

void Optimizer::bindGroup(size_t group, std::string_view name,
                          const fusestep_tensor *tensor) {
  getGroup(group);
  try {
    commons[group].state.bind(name, tensor);
  } catch (const Error &error) {
    throw Error(error.status, "group ", group, ", state '", name,
                "': ", error.what());
  }
}

Commons &Optimizer::findCommons(size_t group) {
  getGroup(group);
  for (const size_t index : members[group])
    if (Param &param = params[index]; param.weight) {
      const Plan &plan = naming(
          param.label, [&]() -> const Plan & { return choosePlan(param); });
      commons[group].follow(plan, param.getHome());
      break;
    }
  return commons[group];
}

void Optimizer::setLossScale(const fusestep_tensor *scale,
                             const fusestep_tensor *flag) {
  const auto import = [](const char *what, const fusestep_tensor *descriptor) {
    std::optional<Tensor> tensor;
    assign(tensor, descriptor);
    if (tensor && (tensor->dtype != FUSESTEP_F32 || tensor->elements != 1))
      refuse("the ", what, " must be one f32, found ", tensor->formatType());
    return tensor;
  };
  std::optional<Tensor> divisor = import("loss scale", scale);
  overflow = import("overflow flag", flag);
  lossScale = std::move(divisor);
  for (Group &group : groups)
    group.setUnscaled(lossScale.has_value());
}

double Optimizer::readReal(const Tensor &tensor) {
  const auto read = [&](auto value) -> double {
    if (tensor.isOnGpu())
      getGpu(tensor.device.index).download(&value, tensor.data, sizeof value);
    else
      std::memcpy(&value, tensor.data, sizeof value);
    return value;
  };
  return tensor.dtype == FUSESTEP_F32 ? read(0.0F) : read(0.0);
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

} // namespace fusestep::runtime
