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

Plan::Buffer parseBuffer(const json::value &buffer) {
  return {member<std::string>(buffer, "name"),
          parseEnum<Plan::Role>(
              buffer, "role",
              {"param", "grad", "copy", "state", "step", "hypers", "scalars"}),
          parseDtype(member<std::string>(buffer, "type")),
          parseEnum<Plan::Extent>(buffer, "extent",
                                  {"group", "tensor", "block", "element"}),
          member<int64_t>(buffer, "slots"),
          member<bool>(buffer, "read"),
          member<bool>(buffer, "written")};
}

} // namespace

Plan::Plan(const fusestep_program &program) : image(program.image) {
  const json::value plan = json::parse(program.plan);
  if (const int format = member<int>(plan, "format");
      format != FUSESTEP_PLAN_FORMAT)
    throw Error(FUSESTEP_UNSUPPORTED, "the plan has format ", format,
                ", and this runtime reads format ", FUSESTEP_PLAN_FORMAT);
  block = member<int64_t>(plan, "block");
  for (const json::value &buffer : plan.at("buffers").as_array())
    if (buffers.emplace_back(parseBuffer(buffer)).role == Role::Scalars)
      scalarSlots = buffers.back().slots;

  const json::array &listed = plan.at("phases").as_array();
  if (!image && listed.size() != program.kernel_count)
    refuse("the plan has ", listed.size(), " phases and ", program.kernel_count,
           " kernels");
  for (const json::value &phase : listed) {
    phases.push_back({parseEnum<Kind>(phase, "kind", {"scalar", "sweep"}),
                      member<std::string>(phase, "kernel"),
                      image ? nullptr : program.kernels[phases.size()],
                      member<std::vector<std::string>>(phase, "requirements")});
    hasRequirements |= !phases.back().requirements.empty();
  }
}

} // namespace fusestep::runtime
