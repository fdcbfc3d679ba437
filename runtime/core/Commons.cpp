#include "runtime/core/Commons.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {
namespace {

bool isGroupState(const Plan::Buffer &buffer) {
  return buffer.role == Plan::Role::State &&
         buffer.extent == Plan::Extent::Group;
}

/// Refuses to pool the values of plans that cannot meet.
void verifyAlike(const char *whose, const Plan &plan, fusestep_device device,
                 const Plan &other, fusestep_device otherDevice) {
  if (device != otherDevice)
    throw Error(FUSESTEP_UNSUPPORTED, "a reduction over ", whose,
                " needs them on one device, found ", formatDevice(otherDevice),
                " and ", formatDevice(device));
  if (&plan != &other && !plan.poolsLike(other))
    throw Error(FUSESTEP_UNSUPPORTED, whose,
                " must all need the same reductions across tensors, in the "
                "same order; their settings make them differ");
}

} // namespace

void Commons::follow(const Plan &plan, fusestep_device where) {
  if (leader == &plan && device == where)
    return;
  leader = nullptr;
  state.needs.clear();
  for (const Plan::Buffer &buffer : plan.buffers)
    if (isGroupState(buffer)) {
      Tensor layout(buffer.dtype, {});
      layout.device = where;
      state.needs.push_back(
          {&state.find(buffer.name), layout, false, false, ""});
    }
  leader = &plan;
  device = where;
}

void Commons::complete(const Allocator &allocate) {
  state.complete(allocate);
  tensors.clear();
  for (const Plan::Buffer &buffer : leader->buffers) {
    if (buffer.role == Plan::Role::Pools) {
      Tensor layout(buffer.dtype, {buffer.slots});
      layout.device = device;
      pools.provide(layout, allocate);
    }
    tensors.push_back(findTensor(buffer));
  }
}

const Tensor *Commons::findTensor(const Plan::Buffer &buffer) {
  if (buffer.role == Plan::Role::Pools)
    return &pools.tensor;
  if (!isGroupState(buffer))
    return nullptr;
  const std::optional<Tensor> &tensor = state.find(buffer.name).tensor;
  return tensor ? &*tensor : nullptr;
}

void Commons::join(const Plan &plan, const Tensor &shares, bool counts,
                   const Allocator &allocate) {
  if (!std::exchange(joined, true)) {
    follow(plan, shares.device);
    complete(allocate);
  }
  verifyAlike("a group's tensors", plan, shares.device, *leader, device);
  if (counts)
    members.push_back(reinterpret_cast<const double *>(shares.data));
}

void Commons::addTo(Work &work, const Group &settings, size_t group,
                    const Commons *&global) {
  const Commons *const earlier = global;
  poolings.clear();
  for (size_t epoch = 0; epoch < leader->pools.size(); ++epoch)
    for (const Plan::Gather &gather : leader->pools[epoch]) {
      if (gather.global && earlier) {
        verifyAlike("several groups", *leader, device, *earlier->leader,
                    earlier->device);
        poolings.push_back(earlier->poolings[poolings.size()]);
      } else {
        poolings.push_back(work.poolings.size());
        work.poolings.push_back({epoch, gather.combine, {}, {}});
      }
      if (gather.global)
        global = this;
      Pooling &pooling = work.poolings[poolings.back()];
      for (const double *shares : members)
        pooling.shares.push_back(shares + gather.shareSlot);
      pooling.results.push_back(reinterpret_cast<double *>(pools.tensor.data) +
                                gather.poolSlot);
    }
  if (leader->closing)
    work.closings.push_back({.plan = leader,
                             .settings = &settings,
                             .group = group,
                             .tensors = tensors});
}

} // namespace fusestep::runtime
