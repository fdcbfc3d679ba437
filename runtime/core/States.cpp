#include "runtime/core/States.h"

#include "runtime/cuda/Gpu.h"

namespace fusestep::runtime {
namespace {

bool fits(const Tensor &tensor, const Tensor &layout) {
  return tensor.dtype == layout.dtype && tensor.shape == layout.shape;
}

} // namespace

Tensor importTensor(const fusestep_tensor &descriptor) {
  Tensor tensor(descriptor);
  tensor.setData(descriptor.data);
  if (tensor.isOnGpu() && tensor.elements > 0)
    tensor.managed = cuda::Gpu::get(tensor.device.index).vet(tensor.data);
  return tensor;
}

bool assign(std::optional<Tensor> &slot, const fusestep_tensor *descriptor) {
  if (!descriptor)
    return std::exchange(slot, std::nullopt).has_value();
  const bool sameLayout = slot && slot->hasLayout(*descriptor);
  if (sameLayout && (!slot->isOnGpu() || slot->data == descriptor->data))
    slot->setData(descriptor->data);
  else
    slot = importTensor(*descriptor);
  return !sameLayout;
}

void verifyWritable(std::string_view what, const Tensor &tensor) {
  if (!tensor.isDisjoint())
    refuse("elements of the ", what, " may share memory: its shape is ",
           formatShape(tensor.shape), " and its strides are ",
           formatShape(tensor.strides));
}

void Owned::provide(const Tensor &layout, const Allocator &allocate) {
  if (memory && fits(tensor, layout) && tensor.device == layout.device)
    return;
  memory = allocate(layout, /*paged=*/false);
  tensor = layout;
  tensor.setData(memory.get());
}

States::Binding &States::find(std::string_view name) {
  const auto found = std::ranges::find(bindings, name, &Binding::name);
  if (found != bindings.end())
    return *found;
  return bindings.emplace_back(Binding{std::string(name), {}, {}, {}});
}

bool States::bind(std::string_view name, const fusestep_tensor *descriptor) {
  Binding &binding = find(name);
  const std::byte *before = binding.tensor ? binding.tensor->data : nullptr;
  const bool changed = assign(binding.tensor, descriptor);
  if (changed || (descriptor && descriptor->data != before)) {
    binding.format.clear();
    committed = false;
  }
  // The caller may bind the very memory that `describe` showed it.
  if (!descriptor || descriptor->data != binding.memory.get())
    binding.memory = {};
  return changed;
}

std::span<const fusestep_state> States::describe() {
  description.clear();
  describedStrides.clear();
  for (const Need &need : needs) {
    fusestep_tensor tensor = need.layout.describe();
    const std::optional<Tensor> &held = need.binding->tensor;
    if (held && fits(*held, need.layout) &&
        held->device == need.layout.device) {
      tensor.data = held->data;
      if (!held->contiguous) {
        describedStrides.reserve(needs.size());
        tensor.strides = describedStrides.emplace_back(held->strides).data();
      }
    }
    description.push_back({need.binding->name.c_str(), tensor,
                           need.paged ? 1 : 0, need.perElement ? 1 : 0});
  }
  return description;
}

bool States::isStarted() const {
  return std::ranges::any_of(
      needs, [](const Need &need) { return need.binding->tensor.has_value(); });
}

void States::verify(const Binding &binding) const {
  if (!binding.tensor)
    return;
  const auto need = std::ranges::find(needs, &binding, &Need::binding);
  if (need == needs.end()) {
    if (binding.memory)
      return;
    refuse("no state is called '", binding.name, "'; expected ",
           needs.empty() ? "none" : join(needs, [](const Need &n) {
             return n.binding->name;
           }));
  }
  const Tensor &tensor = *binding.tensor;
  const std::string what = "state '" + binding.name + "'";
  if (!fits(tensor, need->layout))
    refuse("the ", what, " is ", tensor.formatType(), "; expected ",
           need->layout.formatType());
  if (tensor.device != need->layout.device)
    refuse("the ", what, " is on ", formatDevice(tensor.device), "; expected ",
           formatDevice(need->layout.device));
  if (!binding.format.empty() && binding.format != need->format)
    refuse("the ", what, " is in the format ", binding.format, "; expected ",
           need->format);
  verifyWritable(what, tensor);
}

void States::complete(const Allocator &allocate) {
  for (const Binding &binding : bindings)
    verify(binding);
  committed = false;
  for (const Need &need : needs) {
    Binding &binding = *need.binding;
    if (binding.tensor)
      continue;
    provisional.push_back(&binding);
    binding.memory = allocate(need.layout, need.paged);
    binding.tensor = need.layout;
    binding.tensor->setData(binding.memory.get());
    binding.tensor->managed = need.paged && need.layout.isOnGpu();
  }
}

void States::commit() {
  if (std::exchange(committed, true))
    return;
  provisional.clear();
  for (const Need &need : needs)
    need.binding->format = need.format;
}

bool States::rollBack() {
  for (Binding *binding : provisional) {
    binding->tensor.reset();
    binding->memory.reset();
  }
  return !std::exchange(provisional, {}).empty();
}

} // namespace fusestep::runtime
