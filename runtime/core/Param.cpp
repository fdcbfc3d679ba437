#include "runtime/core/Param.h"

#include "runtime/cuda/Gpu.h"

namespace fusestep::runtime {
namespace {

/// Returns whether more than the address changed.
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

Tensor importTensor(const fusestep_tensor &descriptor) {
  Tensor tensor(descriptor);
  tensor.setData(descriptor.data);
  if (tensor.isOnGpu() && tensor.elements > 0)
    tensor.managed = cuda::Gpu::get(tensor.device.index).vet(tensor.data);
  return tensor;
}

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
  const fusestep_device device =
      settings.isOffloaded() ? fusestep_device{} : weight->device;
  if (device.kind == FUSESTEP_CUDA)
    variant.insert(
        variant.end(),
        {"target=cuda", "arch=" + cuda::Gpu::get(device.index).arch});
  const Plan &chosen = rule.getPlan(variant);

  tensors.clear();
  needs = {{&findState("step"), Tensor(FUSESTEP_I64, {}), false}};
  for (const Plan::Buffer &buffer : chosen.buffers) {
    if (buffer.role != Plan::Role::State)
      continue;
    const bool perElement = buffer.extent == Plan::Extent::Element;
    const Shape shape =
        perElement ? weight->shape
                   : Shape{chosen.getUnits(buffer, 0, weight->elements).second};
    needs.push_back({&findState(buffer.name), Tensor(buffer.dtype, shape),
                     perElement && settings.isPaged(weight->elements)});
  }
  for (Need &need : needs)
    need.layout.device = device;
  planRevision = settings.getRevision();
  plan = &chosen;
  return chosen;
}

std::span<const fusestep_state> Param::describeState() {
  description.clear();
  describedStrides.clear();
  for (const auto &[binding, layout, paged] : needs) {
    fusestep_tensor tensor = layout.describe();
    const std::optional<Tensor> &held = binding->tensor;
    if (held && held->dtype == layout.dtype && held->shape == layout.shape &&
        held->device == layout.device) {
      tensor.data = held->data;
      if (!held->contiguous) {
        describedStrides.reserve(needs.size());
        tensor.strides = describedStrides.emplace_back(held->strides).data();
      }
    }
    description.push_back({binding->name.c_str(), tensor, paged ? 1 : 0});
  }
  return description;
}

void Param::verifyOperands() const {
  verifyWritable("weight", *weight);
  if (copy)
    verifyWritable("copy", *copy);
  for (const auto &[what, tensor] :
       {std::pair("gradient", &grad), std::pair("copy", &copy)}) {
    if (!*tensor)
      continue;
    if ((*tensor)->shape != weight->shape)
      refuse("the ", what, " has shape ", formatShape((*tensor)->shape),
             ", and the weight ", formatShape(weight->shape));
    if ((*tensor)->device != weight->device &&
        (tensor == &grad || weight->isOnGpu()))
      refuse("the ", what, " is on ", formatDevice((*tensor)->device),
             ", and the weight on ", formatDevice(weight->device));
  }
}

void Param::verifyState(const Group &settings) const {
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
    if (tensor.device != need->layout.device)
      refuse("the state '", binding.name, "' is on ",
             formatDevice(tensor.device), "; expected ",
             formatDevice(need->layout.device));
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

void Param::complete(const Group &settings, const Allocator &allocate) {
  if (!tensors.empty())
    return;
  verifyOperands();
  verifyState(settings);
  committed = false;
  for (const Need &need : needs) {
    Binding &binding = *need.binding;
    if (binding.tensor)
      continue;
    provisional.push_back(&binding);
    binding.memory = allocate(need);
    binding.tensor = need.layout;
    binding.tensor->setData(binding.memory.get());
    binding.tensor->managed = need.paged && need.layout.isOnGpu();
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

Job Param::makeJob(const Group &settings) const {
  const Tensor &counter = *needs.front().binding->tensor;
  settings.verifyHypersOn(counter.device);
  Job job = {plan,
             &settings,
             group,
             tensors,
             weight->elements,
             reinterpret_cast<int64_t *>(counter.data),
             1,
             flat,
             aliased};
  if (counter.isOnGpu())
    return job;
  if (*job.counter < 0 || *job.counter == INT64_MAX)
    refuse("the step count ", *job.counter, " is impossible");
  job.step = *job.counter + 1;
  if (getDevice().kind == FUSESTEP_CUDA &&
      (!flat || (aliased && weight->isOnGpu())))
    throw Error(FUSESTEP_UNSUPPORTED,
                "a step between the host and a GPU needs ",
                flat ? "weights that do not overlap" : "contiguous tensors");
  return job;
}

} // namespace fusestep::runtime
