#include "runtime/core/Param.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {
namespace {

/// Returns whether more than the address changed.
bool assign(std::optional<Tensor> &slot, const fusestep_tensor *descriptor) {
  if (!descriptor)
    return std::exchange(slot, std::nullopt).has_value();
  if (slot && slot->hasLayout(*descriptor)) {
    slot->setData(descriptor->data);
    return false;
  }
  Tensor tensor(*descriptor);
  tensor.setData(descriptor->data);
  slot = std::move(tensor);
  return true;
}

std::string getTypeSetting(const char *key, const char *what,
                           const Tensor &tensor) {
  if (tensor.dtype > FUSESTEP_F16)
    throw Error(FUSESTEP_UNSUPPORTED, "the ", what, " has type ",
                getName(tensor.dtype), "; expected f32, bf16 or f16");
  return key + std::string(getName(tensor.dtype));
}

void verifyWritable(std::string_view what, const Tensor &tensor) {
  if (!tensor.isDisjoint())
    refuse("elements of the ", what, " may share memory: its shape is ",
           formatShape(tensor.shape), " and its strides are ",
           formatShape(tensor.strides));
}

} // namespace

Param::Binding &Param::findState(std::string_view name) {
  const auto found = std::ranges::find(state, name, &Binding::name);
  if (found != state.end())
    return *found;
  return state.emplace_back(Binding{std::string(name), {}, {}, {}});
}

bool Param::bind(std::string_view buffer, const fusestep_tensor *descriptor) {
  if (buffer == "param" || buffer == "grad" || buffer == "copy") {
    const std::byte *before = weight ? weight->data : nullptr;
    std::optional<Tensor> &given = buffer == "grad" ? grad : copy;
    const bool changed = assign(buffer == "param" ? weight : given, descriptor);
    if (changed)
      plan = nullptr;
    return buffer == "param" && (changed || (weight && weight->data != before));
  }
  Binding &binding = findState(buffer);
  const std::byte *before = binding.tensor ? binding.tensor->data : nullptr;
  const bool changed = assign(binding.tensor, descriptor);
  if (changed)
    tensors.clear();
  if (changed || (descriptor && descriptor->data != before)) {
    binding.format.clear();
    committed = false;
  }
  // The caller may bind the very memory that describeState showed it.
  if (!descriptor || descriptor->data != binding.memory.get())
    binding.memory = {};
  return false;
}

const Plan &Param::choosePlan(const Rule &rule, const Group &settings) {
  if (plan && planRevision == settings.getRevision())
    return *plan;
  if (!weight)
    refuse("no weight is bound");
  plan = nullptr;
  std::vector<std::string> variant = settings.getVariant(*weight);
  variant.push_back(getTypeSetting("dtype=", "weight", *weight));
  variant.push_back(
      getTypeSetting("grad-dtype=", "gradient", grad ? *grad : *weight));
  if (copy)
    variant.push_back(getTypeSetting("copy-dtype=", "copy", *copy));
  const Plan &chosen = rule.getPlan(variant);

  tensors.clear();
  needs = {{&findState("step"), Tensor(FUSESTEP_I64, {})}};
  for (const Plan::Buffer &buffer : chosen.buffers) {
    if (buffer.role != Plan::Role::State)
      continue;
    const Shape shape =
        buffer.extent == Plan::Extent::Block
            ? Shape{(weight->elements + chosen.block - 1) / chosen.block}
            : weight->shape;
    needs.push_back({&findState(buffer.name), Tensor(buffer.dtype, shape)});
  }
  planRevision = settings.getRevision();
  plan = &chosen;
  return chosen;
}

std::span<const fusestep_state> Param::describeState() {
  description.clear();
  describedStrides.clear();
  for (const auto &[binding, layout] : needs) {
    fusestep_tensor tensor = layout.describe();
    const std::optional<Tensor> &held = binding->tensor;
    if (held && held->dtype == layout.dtype && held->shape == layout.shape) {
      tensor.data = held->data;
      if (!held->contiguous) {
        describedStrides.reserve(needs.size());
        tensor.strides = describedStrides.emplace_back(held->strides).data();
      }
    }
    description.push_back({binding->name.c_str(), tensor});
  }
  return description;
}

void Param::verify(const Group &settings) const {
  verifyWritable("weight", *weight);
  if (copy)
    verifyWritable("copy", *copy);
  for (const auto &[what, tensor] :
       {std::pair("gradient", &grad), std::pair("copy", &copy)})
    if (*tensor && (*tensor)->shape != weight->shape)
      refuse("the ", what, " has shape ", formatShape((*tensor)->shape),
             ", and the weight ", formatShape(weight->shape));

  for (const Binding &binding : state) {
    if (!binding.tensor)
      continue;
    const auto need = std::ranges::find(needs, &binding, &Need::binding);
    if (need == needs.end()) {
      if (binding.memory)
        continue;
      refuse("no state is called '", binding.name, "'; expected ",
             join(needs, [](const Need &n) { return n.binding->name; }));
    }
    const Tensor &tensor = *binding.tensor;
    if (tensor.dtype != need->layout.dtype ||
        tensor.shape != need->layout.shape)
      refuse("the state '", binding.name, "' is ", tensor.formatType(),
             "; expected ", need->layout.formatType());
    if (const std::string_view format =
            settings.getFormat(binding.name, *weight);
        !binding.format.empty() && binding.format != format)
      refuse("the state '", binding.name, "' is in the format ", binding.format,
             "; expected ", format);
    verifyWritable("state '" + binding.name + "'", tensor);
  }
}

const Tensor *Param::findTensor(const Plan::Buffer &buffer) {
  switch (buffer.role) {
  case Plan::Role::Param:
    return &*weight;
  case Plan::Role::Grad:
    return grad ? &*grad : nullptr;
  case Plan::Role::Copy:
    return &*copy;
  case Plan::Role::State:
    return &*findState(buffer.name).tensor;
  default:
    return nullptr;
  }
}

void Param::complete(const Group &settings) {
  if (!tensors.empty())
    return;
  verify(settings);
  committed = false;
  for (const auto &[binding, layout] : needs) {
    if (binding->tensor)
      continue;
    provisional.push_back(binding);
    binding->memory =
        cpu::allocateZeros(layout.elements * getSize(layout.dtype));
    binding->tensor = layout;
    binding->tensor->setData(binding->memory.get());
  }

  // Blocks follow the row-major order. Without them, any shared order will do.
  const bool anyOrder = plan->block == 0 && weight->isDense();
  std::vector<const Tensor *> found;
  flat = true;
  for (const Plan::Buffer &buffer : plan->buffers)
    if (const Tensor *tensor = found.emplace_back(findTensor(buffer)))
      flat &= anyOrder ? tensor->hasOrderOf(*weight) : tensor->contiguous;
  tensors = std::move(found);
}

void Param::commit(const Group &settings) {
  if (std::exchange(committed, true))
    return;
  provisional.clear();
  for (const Need &need : needs)
    need.binding->format = settings.getFormat(need.binding->name, *weight);
}

void Param::rollBack() {
  for (Binding *binding : std::exchange(provisional, {})) {
    binding->tensor.reset();
    binding->memory.reset();
    tensors.clear();
  }
}

int64_t &Param::getStepCount() const {
  return *reinterpret_cast<int64_t *>(needs.front().binding->tensor->data);
}

Job Param::makeJob(const Group &settings) const {
  const int64_t count = getStepCount();
  if (count < 0 || count == INT64_MAX)
    refuse("the step count ", count, " is impossible");
  return {plan,
          tensors,
          settings.getHypers().data(),
          count + 1,
          weight->elements,
          flat,
          aliased,
          group};
}

} // namespace fusestep::runtime
