#include "runtime/core/Param.h"

#include "runtime/core/Calls.h"
#include "runtime/cuda/Gpu.h"

namespace fusestep::runtime {
namespace {

std::string getTypeSetting(const char *key, const char *what,
                           const Tensor &tensor) {
  if (tensor.dtype > FUSESTEP_F16)
    throw Error(FUSESTEP_UNSUPPORTED, "the ", what, " has type ",
                getName(tensor.dtype), "; expected f32, bf16 or f16");
  return key + std::string(getName(tensor.dtype));
}

/// The output function of Steele, Lea and Flood's SplitMix.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

Facts findFacts(const Outline &outline, uint64_t seed, size_t number) {
  const auto [matrices, rows, columns] = outline.getGrid();
  const uint64_t key = mix(mix(seed) + ((number + 1) * 0x9E3779B97F4A7C15));
  const Shard *shard = outline.shard;
  return {matrices,
          rows,
          columns,
          static_cast<int32_t>(key),
          static_cast<int32_t>(key >> 32),
          shard ? shard->countBefore(shard->getBox(
                      outline.whole, shard->getAll(), shard->self))
                : 0};
}

void addShardSettings(const Outline &outline,
                      std::vector<std::string> &variant) {
  for (const auto &[axis, name] : {std::pair(Plan::matrixAxis, "matrices"),
                                   std::pair(Plan::rowAxis, "rows"),
                                   std::pair(Plan::columnAxis, "columns")})
    if (outline.findDivisions(axis) != 0)
      variant.push_back(concat("sharded=", name));
  if (!outline.mayPack())
    variant.emplace_back("whole-bytes");
}

/// Whether it lies beside the weight, element by element or block by block.
bool followsWeight(const Plan::Buffer &buffer) {
  return buffer.extent >= Plan::Extent::Block && !buffer.isPacked() &&
         buffer.space == Plan::Space();
}

bool isCalledOn(const Plan &plan, size_t buffer) {
  return plan.hasMatrices &&
         std::ranges::any_of(plan.phases, [&](const Plan::Phase &phase) {
           return phase.kind == Plan::Kind::Call && phase.call.result == buffer;
         });
}

bool dividesMatrices(const Outline &outline) {
  return outline.findDivisions(Plan::rowAxis | Plan::columnAxis) != 0;
}

} // namespace

bool Param::bind(std::string_view buffer, const fusestep_tensor *descriptor) {
  if (buffer != "param" && buffer != "grad" && buffer != "copy") {
    if (state.bind(buffer, descriptor))
      completed = false;
    return false;
  }
  const std::byte *before = weight ? weight->data : nullptr;
  std::optional<Tensor> &given = buffer == "grad" ? grad : copy;
  const bool changed = assign(buffer == "param" ? weight : given, descriptor);
  if (changed)
    plan = nullptr;
  return buffer == "param" && (changed || (weight && weight->data != before));
}

bool Param::suitsLibrary() const {
  if (!grad)
    return weight->contiguous;
  const auto [first, last] = weight->getBounds();
  const auto [begin, end] = grad->getBounds();
  return weight->contiguous && grad->contiguous &&
         (end <= first || last <= begin);
}

void Param::setShard(const fusestep_shard *descriptor) {
  shard = descriptor ? std::make_unique<Shard>(*descriptor) : nullptr;
  plan = nullptr;
}

std::vector<std::string> Param::getVariant(const Group &settings,
                                           bool copies) const {
  std::vector<std::string> variant = settings.getVariant(*outline);
  std::ranges::move(settings.getTransforms(), std::back_inserter(variant));
  variant.push_back(getTypeSetting("dtype=", "weight", *weight));
  variant.push_back(
      getTypeSetting("grad-dtype=", "gradient", grad ? *grad : *weight));
  if (copy)
    variant.push_back(getTypeSetting("copy-dtype=", "copy", *copy));
  // Ranks must agree on a lent matrix's plan, and its stand-in is contiguous.
  if (copies && !dividesMatrices(*outline))
    variant.emplace_back("strided");
  addShardSettings(*outline, variant);
  return variant;
}

void Param::listNeeds(const Plan &chosen, const Group &settings,
                      fusestep_device device) {
  state.needs = {
      {&state.find("step"), Tensor(FUSESTEP_I64, {}), false, false, ""}};
  for (size_t i = 0; i < chosen.buffers.size(); ++i) {
    const Plan::Buffer &buffer = chosen.buffers[i];
    if (buffer.role != Plan::Role::State ||
        buffer.extent == Plan::Extent::Group)
      continue;
    const bool large = buffer.extent == Plan::Extent::Element;
    const Spread spread = outline->getSpread(chosen, buffer);
    const Tensor part(buffer.dtype, outline->getPart(spread));
    state.needs.push_back(
        {&state.find(buffer.name), part,
         large && followsWeight(buffer) && !isCalledOn(chosen, i),
         // Low-rank state may have fewer rows than there are ranks.
         large && part.elements > 0 && settings.isPaged(weight->elements),
         std::string(settings.getFormat(buffer.name, *outline)), spread});
  }
  for (States::Need &need : state.needs)
    need.layout.device = device;
}

const Plan &Param::choosePlan(const Rule &rule, const Group &settings) {
  const bool copies = rule.callsLibrary && weight && !suitsLibrary();
  if (plan && planRevision == settings.getRevision() && planCopies == copies)
    return *plan;
  if (!weight)
    refuse("no weight is bound");
  plan = checker = nullptr;
  completed = false;
  outline = settings.getOutline(*weight, shard.get());
  std::vector<std::string> variant = getVariant(settings, copies);
  const fusestep_device device =
      settings.isOffloaded() ? fusestep_device{} : weight->device;
  if (shard && device != getDevice())
    throw Error(FUSESTEP_UNSUPPORTED,
                "a sharded weight is stepped where it is, so it takes neither "
                "offload nor a copy on another device");
  if (device.kind == FUSESTEP_CUDA)
    variant.insert(
        variant.end(),
        {"target=cuda", "arch=" + cuda::Gpu::get(device.index).arch});
  const Plan *chosen = &rule.getPlan(variant);
  if (chosen->granule > 1 && !outline->mayPack())
    throw Error(FUSESTEP_UNSUPPORTED,
                "the rule reduces over blocks, which its shards could split; "
                "shard matrices along their first axis alone");
  ragged = outline->isRagged(*chosen);
  // The CPU calls its kernels a slice at a time. A GPU's find slices
  // themselves.
  if (ragged && chosen->image) {
    variant.emplace_back("sliced");
    chosen = &rule.getPlan(variant);
  }

  listNeeds(*chosen, settings, device);
  facts = findFacts(*outline, settings.getSeed(), number);
  shape = outline->getGrid(weight->shape);
  planRevision = settings.getRevision();
  planCopies = copies;
  plan = chosen;
  return *chosen;
}

/// Requirements involve only the group's settings, so any variant will do.
const Plan &Param::getChecker(const Rule &rule, const Group &settings) {
  if (!checker)
    checker = plan->image ? &rule.getPlan(settings.getVariant(*outline)) : plan;
  return *checker;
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

void Param::complete(const Allocator &allocate) {
  if (completed)
    return;
  tensors.clear();
  verifyOperands();
  state.complete(allocate);
  if (plan->involvesGroup()) {
    const auto buffer = std::ranges::find(plan->buffers, Plan::Role::Shares,
                                          &Plan::Buffer::role);
    Tensor layout(FUSESTEP_F64,
                  {buffer == plan->buffers.end() ? 0 : buffer->slots});
    layout.device = getHome();
    shares.provide(layout, allocate);
  }
  completed = true;
}

void Param::rollBack() {
  if (state.rollBack())
    completed = false;
}

const Tensor *Param::findTensor(const Plan::Buffer &buffer, Commons &commons) {
  if (buffer.extent == Plan::Extent::Group)
    return commons.findTensor(buffer);
  switch (buffer.role) {
  case Plan::Role::Param:
    return &*weight;
  case Plan::Role::Grad:
    return &*grad;
  case Plan::Role::Copy:
    return &*copy;
  case Plan::Role::State:
    return &*state.find(buffer.name).tensor;
  case Plan::Role::Shares:
    return &shares.tensor;
  default:
    return nullptr;
  }
}

void Param::findTensors(Commons &commons) {
  // Where the order of elements does not matter, any shared one will do.
  const bool anyOrder = !plan->ordered && weight->isDense();
  // A library sees only the stand-ins of a lent matrix.
  const bool lent = dividesMatrices(*outline);
  std::vector<const Tensor *> found;
  bool contiguous = true;
  bool sums = false;
  dense = true;
  for (const Plan::Buffer &buffer : plan->buffers) {
    sums |= buffer.role == Plan::Role::Total;
    const Tensor *tensor = found.emplace_back(findTensor(buffer, commons));
    if (tensor && followsWeight(buffer) &&
        (lent || !isCalledOn(*plan, found.size() - 1))) {
      contiguous &= tensor->contiguous;
      dense &= anyOrder ? tensor->hasOrderOf(*weight) : tensor->contiguous;
    } else if (tensor && !tensor->contiguous) {
      throw Error(FUSESTEP_UNSUPPORTED, "the state '", buffer.name,
                  "' must be contiguous");
    }
  }
  flat = sums ? contiguous : dense;
  tensors = std::move(found);
}

Job Param::makeJob(const Group &settings, Commons &commons) {
  if (tensors.empty()) {
    if (!isEmpty())
      verifyCalls(*plan, outline->getGrid());
    findTensors(commons);
  }
  const Tensor &counter = *state.needs.front().binding->tensor;
  settings.verifyHypersOn(counter.device);
  Job job = {.plan = plan,
             .settings = &settings,
             .group = group,
             .tensors = tensors,
             .outline = &*outline,
             .idle = isEmpty(),
             .shape = shape,
             .elements = weight->elements,
             .ragged = ragged,
             .facts = facts,
             .counter = reinterpret_cast<int64_t *>(counter.data),
             .flat = flat,
             .dense = dense,
             .exclusive = aliased};
  if (counter.isOnGpu())
    return job;
  if (*job.counter < 0 || *job.counter == INT64_MAX)
    refuse("the step count ", *job.counter, " is impossible");
  job.step = *job.counter + 1;
  if (getDevice().kind == FUSESTEP_CUDA &&
      (!dense || (aliased && weight->isOnGpu())))
    throw Error(FUSESTEP_UNSUPPORTED,
                "a step between the host and a GPU needs ",
                dense ? "weights that do not overlap" : "contiguous tensors");
  return job;
}

} // namespace fusestep::runtime
