#include "runtime/core/Plan.h"

#include "runtime/core/Error.h"
#include "runtime/core/Json.h"
#include "runtime/core/Tensor.h"

namespace fusestep::runtime {
namespace {

template <typename Enum>
Enum parseEnum(const json::value &object, std::string_view key,
               std::initializer_list<std::string_view> names) {
  const auto name = member<std::string>(object, key);
  const auto *found = std::ranges::find(names, name);
  if (found == names.end())
    throw Error(FUSESTEP_UNSUPPORTED,
                "this runtime cannot run a plan with the ", key, " '", name,
                "'");
  return static_cast<Enum>(found - names.begin());
}

Plan::Extent parseExtent(const json::value &object) {
  return parseEnum<Plan::Extent>(object, "extent",
                                 {"global", "group", "tensor", "matrix", "row",
                                  "column", "block", "element"});
}

Plan::Combine parseCombine(const json::value &object) {
  if (!object.as_object().contains("combine"))
    return Plan::Combine::Sum;
  return parseEnum<Plan::Combine>(object, "combine",
                                  {"sum", "max", "min", "quantile"});
}

Plan::Space parseSpace(const json::value &object) {
  if (!object.as_object().contains("shape"))
    return {};
  const auto [rows, columns] = member<std::array<int64_t, 2>>(object, "shape");
  return {rows, columns};
}

Plan::Call parseCall(const json::value &call) {
  const auto find = [&](std::string_view key) -> std::optional<size_t> {
    if (!call.as_object().contains(key))
      return std::nullopt;
    return member<size_t>(call, key);
  };
  return {member<size_t>(call, "left"),
          member<size_t>(call, "result"),
          find("right"),
          find("addend"),
          find("scalars"),
          find("alpha"),
          find("beta"),
          find("guard"),
          member<std::array<bool, 3>>(call, "transposed"),
          member<bool>(call, "symmetric"),
          call.as_object().contains("common") && member<bool>(call, "common")};
}

int64_t countPerByte(std::string_view type) {
  if (type == "ui1")
    return 8;
  return type == "ui4" ? 2 : 1;
}

Plan::Buffer parseBuffer(const json::value &buffer) {
  const auto type = member<std::string>(buffer, "type");
  const int64_t perByte = countPerByte(type);
  return {member<std::string>(buffer, "name"),
          parseEnum<Plan::Role>(buffer, "role",
                                {"param", "grad", "copy", "state", "step",
                                 "hypers", "facts", "scalars", "scratch",
                                 "total", "shares", "pools"}),
          perByte > 1 ? FUSESTEP_U8 : parseDtype(type),
          perByte,
          parseExtent(buffer),
          member<int64_t>(buffer, "slots"),
          member<bool>(buffer, "read"),
          member<bool>(buffer, "written"),
          parseCombine(buffer),
          parseSpace(buffer),
          buffer.as_object().contains("across")
              ? member<Plan::Axes>(buffer, "across")
              : 0};
}

Plan::Phase parsePhase(const json::value &phase, fusestep_kernel kernel) {
  const auto kind =
      parseEnum<Plan::Kind>(phase, "kind",
                            {"scalar", "sweep", "matrices", "rows", "columns",
                             "call", "collective", "pool", "group"});
  const bool pools = kind == Plan::Kind::Pool;
  const bool calls = kind == Plan::Kind::Call;
  std::vector<Plan::Gather> gathers;
  if (pools)
    for (const json::value &gather : phase.at("gathers").as_array())
      gathers.push_back({member<int64_t>(gather, "key"), parseCombine(gather),
                         parseExtent(gather) == Plan::Extent::Global,
                         member<int64_t>(gather, "share"),
                         member<int64_t>(gather, "pool")});
  return {kind,
          pools || calls || kind == Plan::Kind::Collective
              ? ""
              : member<std::string>(phase, "kernel"),
          kernel,
          member<std::vector<std::string>>(phase, "requirements"),
          member<std::vector<size_t>>(phase, "loads"),
          member<std::vector<size_t>>(phase, "stores"),
          member<std::vector<size_t>>(phase, "totals"),
          std::move(gathers),
          parseSpace(phase),
          calls ? parseCall(phase.at("call")) : Plan::Call()};
}

} // namespace

Plan::Plan(const fusestep_program &program) : image(program.image) {
  const json::value plan = json::parse(program.plan);
  if (const int format = member<int>(plan, "format");
      format != FUSESTEP_PLAN_FORMAT)
    throw Error(FUSESTEP_UNSUPPORTED, "the plan has format ", format,
                ", and this runtime reads format ", FUSESTEP_PLAN_FORMAT);
  block = member<int64_t>(plan, "block");
  granule = std::max(granule, block);
  ordered = block != 0 || member<bool>(plan, "positions");
  for (const json::value &listed : plan.at("buffers").as_array()) {
    const Buffer &buffer = buffers.emplace_back(parseBuffer(listed));
    hasFacts |= buffer.role == Role::Facts;
    ordered |= buffer.isPacked() || (buffer.extent > Extent::Tensor &&
                                     buffer.extent < Extent::Element);
    granule = std::max(granule, buffer.perByte);
  }

  const json::array &listed = plan.at("phases").as_array();
  if (!image && listed.size() != program.kernel_count)
    refuse("the plan has ", listed.size(), " phases and ", program.kernel_count,
           " kernels");
  for (const json::value &phase : listed) {
    phases.push_back(
        parsePhase(phase, image ? nullptr : program.kernels[phases.size()]));
    hasRequirements |= !phases.back().requirements.empty();
    hasMatrices |=
        phases.back().kind == Kind::Call || phases.back().space != Space();
  }
  ordered |= hasMatrices;
  if (phases.empty() || phases.front().kind != Kind::Scalar)
    refuse("the plan does not begin with a scalar phase");
  findSegments();
  if (!hasMatrices)
    findChains();
}

void Plan::findSegments() {
  std::span<const Phase> rest = phases;
  if (rest.back().kind == Kind::Group) {
    closing = &rest.back();
    rest = rest.first(rest.size() - 1);
  }
  // The segment that last wrote each buffer.
  std::vector<size_t> writers(buffers.size());
  for (size_t round = 0; !rest.empty();) {
    const auto end = std::ranges::find_if(rest, [](const Phase &phase) {
      return phase.kind == Kind::Pool || phase.kind == Kind::Collective;
    });
    for (const Phase &phase : std::span(rest.begin(), end)) {
      for (const auto *written : {&phase.stores, &phase.totals})
        for (const size_t buffer : *written)
          writers.at(buffer) = segments.size();
      for (const size_t buffer : phase.loads)
        buffers.at(buffer).lasting |= writers.at(buffer) != segments.size();
    }
    segments.push_back({{rest.begin(), end}, {}, pools.size(), round++});
    if (end == rest.end())
      break;
    segments.back().exchanged = end->totals;
    if (end->kind == Kind::Pool) {
      pools.emplace_back(end->gathers);
      round = 0;
    }
    rest = {end + 1, rest.end()};
  }
  for (Buffer &buffer : buffers)
    buffer.lasting |= buffer.role == Role::Scalars;
}

/// What depends on a whole tensor comes by way of a scalar phase, which ends a
/// chain.
void Plan::findChains() {
  for (Buffer &buffer : buffers)
    buffer.fleeting = buffer.needsRoom() && buffer.extent > Extent::Tensor &&
                      buffer.extent < Extent::Block;
  // The phase that began the chain which last wrote each buffer.
  std::vector<size_t> writers(buffers.size());
  for (size_t i = 1, first = 0; i < phases.size(); ++i) {
    Phase &phase = phases[i];
    phase.chained = phase.loops() && phases[i - 1].loops();
    hasChains |= phase.chained;
    first = phase.chained ? first : i;
    for (const size_t buffer : phase.loads)
      buffers.at(buffer).fleeting &= writers.at(buffer) == first;
    for (const auto *written : {&phase.stores, &phase.totals})
      for (const size_t buffer : *written)
        writers.at(buffer) = first;
  }
}

bool Plan::waitsForPools() const {
  return std::ranges::any_of(segments, [](const Segment &segment) {
    return segment.epoch > 0 && !segment.phases.empty();
  });
}

bool Plan::poolsLike(const Plan &other) const {
  return std::ranges::equal(pools, other.pools, std::ranges::equal);
}

} // namespace fusestep::runtime
