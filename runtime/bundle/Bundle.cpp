#include "runtime/bundle/Bundle.h"

#include "fusestep/bundle_format.hpp"
#include "runtime/bundle/Advice.h"
#include "runtime/bundle/Host.h"
#include "runtime/bundle/Image.h"
#include "runtime/core/Error.h"
#include "runtime/core/Guard.h"

#include <deque>

namespace fusestep::runtime::bundle {
namespace {

constexpr std::string_view gpuPrefix = "sm_";

/// A GPU keeps its modules by the address of their PTX, for good.
const char *keepForever(std::string_view ptx) {
  static std::mutex mutex;
  static auto &texts = *new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return texts.emplace(ptx).first->c_str();
}

void expectVersion(const json::value &header, std::string_view key,
                   std::string_view what, int ours) {
  if (const int theirs = member<int>(header, key); theirs != ours)
    throw Error(FUSESTEP_UNSUPPORTED, "its ", what, " have version ", theirs,
                ", and this runtime runs version ", ours);
}

/// All code for this machine is loaded at once, so nothing changes afterwards.
class Bundle {
public:
  Bundle(Bytes file, std::string name) : label(std::move(name)) {
    const json::value header =
        openEnvelope(file, {fusestep::bundle::magic, fusestep::bundle::format},
                     "a fusestep bundle");
    expectVersion(header, "abi", "kernels", FUSESTEP_ABI_VERSION);
    expectVersion(header, "plan_format", "plans", FUSESTEP_PLAN_FORMAT);
    signature = json::serialize(header.at("signature"));
    chooseCpu(member<std::vector<std::string>>(header, "cpus"));

    for (const json::value &program : header.at("programs").as_array())
      load(program, {reinterpret_cast<const char *>(file.data()), file.size()});
    for (const json::value &listed : header.at("variants").as_array()) {
      Variant &variant = variants[member<Settings>(listed, "settings")];
      if (listed.as_object().contains("error"))
        variant.error = member<std::string>(listed, "error");
      else
        variant.program = &programs.at(member<size_t>(listed, "program"));
    }
  }

  fusestep_program specialize(const char *const *list) const {
    Settings settings;
    int capability = 0;
    for (; *list; ++list) {
      const std::string setting = *list;
      if (setting.starts_with("arch="))
        capability = parseCapability(setting.substr(setting.find('=') + 1));
      else
        settings.insert(setting);
    }
    const Variant &variant = find(settings);
    if (!variant.program)
      throw Error(FUSESTEP_BAD_SPEC, variant.error);
    const auto &[plan, image, ptx] = *variant.program;
    if (image)
      return {plan.c_str(), image->kernels.data(), image->kernels.size(),
              nullptr};
    // The driver compiles PTX for its own architecture or any later one.
    const auto above = ptx.upper_bound(capability);
    if (above == ptx.begin())
      throw Error(FUSESTEP_UNSUPPORTED, label,
                  " has PTX only for GPUs newer than this one; compile it "
                  "again with --arch=",
                  gpuPrefix, capability, " added");
    return {std::prev(above)->second.plan.c_str(), nullptr, 0,
            std::prev(above)->second.text};
  }

  std::string signature;

private:
  struct Ptx {
    /// A rule tells programs apart by the address of their plan.
    std::string plan;
    const char *text;
  };
  struct Program {
    std::string plan;
    std::optional<Image> image;
    /// By compute capability.
    std::map<int, Ptx> ptx;
  };
  struct Variant {
    const Program *program = nullptr;
    /// What the compiler said, if there is no program.
    std::string error;
  };

  static int parseCapability(const std::string &arch) {
    return std::stoi(arch.substr(gpuPrefix.size()));
  }

  void chooseCpu(const std::vector<std::string> &offered) {
    const std::vector<std::string_view> runnable = getRunnableCpus();
    const auto best = std::ranges::find_first_of(runnable, offered);
    if (best == runnable.end())
      throw Error(FUSESTEP_UNSUPPORTED, "it has code for ", join(offered),
                  ", which this CPU cannot run; compile it again with --arch=",
                  runnable.front(), " added");
    cpu = *best;
  }

  void load(const json::value &listed, std::string_view contents) {
    const auto slice = [&](const json::value &object, std::string_view key) {
      const auto [first, size] = member<std::array<size_t, 2>>(object, key);
      if (first > contents.size() || size > contents.size() - first)
        refuse("it is shorter than its header says");
      return contents.substr(first, size);
    };
    Program &program = programs.emplace_back();
    program.plan = slice(listed, "plan");
    for (const auto &[arch, code] : listed.at("code").as_object())
      if (arch == cpu)
        program.image.emplace(slice(code, "bytes"), code);
      else if (arch.starts_with(gpuPrefix))
        program.ptx[parseCapability(arch)] = {
            program.plan, keepForever(slice(code, "bytes"))};
  }

  [[nodiscard]] const Variant &find(const Settings &settings) const {
    if (const auto exact = variants.find(settings); exact != variants.end())
      return exact->second;
    // With no type, the plan is wanted only to check a group's requirements.
    const bool checks = std::ranges::none_of(settings, [](const auto &setting) {
      return setting.starts_with("dtype=");
    });
    std::vector<Settings> present;
    for (const auto &[known, variant] : variants) {
      if (checks && !known.contains("target=cuda") &&
          std::ranges::includes(known, settings))
        return variant;
      present.push_back(known);
    }
    throw Error(FUSESTEP_UNSUPPORTED, label,
                " has no kernels for these settings; ",
                advise(settings, present));
  }

  std::string label;
  std::string cpu;
  std::deque<Program> programs;
  std::map<Settings, Variant> variants;
};

fusestep_status specialize(void *self, const char *const *settings,
                           fusestep_program *program) {
  return guard({}, [&] {
    *program = static_cast<const Bundle *>(self)->specialize(settings);
  });
}

void destroy(void *self) { delete static_cast<Bundle *>(self); }

} // namespace

std::shared_ptr<const Rule> open(Bytes file, const std::string &label) {
  return unpack("cannot open " + label, [&] {
    auto *bundle = new Bundle(file, label);
    Rule::Owner owner(bundle, destroy);
    const fusestep_provider provider = {FUSESTEP_ABI_VERSION,
                                        bundle->signature.c_str(), bundle,
                                        specialize, destroy};
    return std::make_shared<Rule>(provider, std::move(owner));
  });
}

} // namespace fusestep::runtime::bundle
