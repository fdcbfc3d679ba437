#include "runtime/core/Rule.h"

#include "runtime/core/Error.h"
#include "runtime/core/Json.h"

#include <cmath>

namespace fusestep::runtime {

Rule::Rule(const fusestep_provider &provider, Owner self)
    : self(std::move(self)), specialize(provider.specialize) {
  if (provider.abi_version != FUSESTEP_ABI_VERSION)
    throw Error(FUSESTEP_UNSUPPORTED, "the kernels are for ABI version ",
                provider.abi_version, ", and this runtime has version ",
                FUSESTEP_ABI_VERSION);
  signature = provider.signature;
  const json::value rule = json::parse(signature);
  name = member<std::string>(rule, "name");

  size_t slot = 0;
  for (const json::value &hyper : rule.at("hypers").as_array()) {
    std::vector<double> defaults;
    for (const json::value &value : hyper.at("defaults").as_array())
      defaults.push_back(parseReal(value));
    hypers.push_back({member<std::string>(hyper, "name"), slot, defaults,
                      parseReal(hyper.at("low")), parseReal(hyper.at("high")),
                      member<bool>(hyper, "low_open"),
                      member<bool>(hyper, "high_open")});
    slot += defaults.size();
  }
  hypers.push_back({"max_grad_norm", slot, {NAN}, 0, HUGE_VAL, false, false});
  for (const json::value &option : rule.at("options").as_array()) {
    const json::value &value = option.at("default");
    options.push_back(
        {member<std::string>(option, "name"),
         value.is_bool() ? int64_t{value.as_bool()} : value.as_int64(),
         value.is_bool()});
  }
  traits = member<std::set<std::string>>(rule, "traits");
  callsLibrary =
      rule.as_object().contains("calls") && member<bool>(rule, "calls");
  for (const json::value &state : rule.at("states").as_array())
    states.push_back(
        {member<std::string>(state, "name"), member<bool>(state, "precise")});
  for (const json::value &format : rule.at("formats").as_array())
    formats.push_back({member<std::string>(format, "name"),
                       member<bool>(format, "quantized")});
}

const Plan &Rule::getPlan(const std::vector<std::string> &settings) const {
  const std::scoped_lock lock(mutex);
  if (const auto known = variants.find(settings); known != variants.end())
    return *known->second;

  std::vector<const char *> list(settings.size() + 1);
  std::ranges::transform(settings, list.begin(), &std::string::c_str);
  fusestep_program program{};
  if (const fusestep_status status =
          specialize(self.get(), list.data(), &program))
    throw Error(status, fusestep_last_error());
  const Plan &plan = plans.try_emplace(program.plan, program).first->second;
  variants.emplace(settings, &plan);
  return plan;
}

} // namespace fusestep::runtime
