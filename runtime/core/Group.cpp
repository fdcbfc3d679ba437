#include "runtime/core/Group.h"

#include "runtime/core/Error.h"
#include "runtime/core/Json.h"

#include <cmath>

namespace fusestep::runtime {
namespace {

/// The position of the entry called `name`.
template <typename Entry>
size_t find(const Rule &rule, const std::vector<Entry> &entries,
            std::string_view kind, std::string_view name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  if (found == entries.end())
    refuse(rule.name, " has no ", kind, " '", name, "'; it has ",
           entries.empty() ? "none" : join(entries, &Entry::name));
  return found - entries.begin();
}

bool admits(const Rule::Hyper &hyper, size_t member, double value) {
  if (std::isnan(value))
    return std::isnan(hyper.defaults[member]);
  return (hyper.lowOpen ? value > hyper.low : value >= hyper.low) &&
         (hyper.highOpen ? value < hyper.high : value <= hyper.high);
}

} // namespace

Group::Group(const Rule &rule)
    : rule(&rule), formats(rule.states.size(), "f32") {
  for (const Rule::Hyper &hyper : rule.hypers)
    hypers.insert(hypers.end(), hyper.defaults.begin(), hyper.defaults.end());
  for (const Rule::Option &option : rule.options)
    options.push_back(option.byDefault);
}

void Group::setHyper(std::string_view name, std::span<const double> values) {
  const Rule::Hyper &hyper =
      rule->hypers[find(*rule, rule->hypers, "hyperparameter", name)];
  if (values.size() != hyper.defaults.size())
    refuse(name, " takes ", hyper.defaults.size(), " value(s), found ",
           values.size());
  for (size_t i = 0; i < values.size(); ++i)
    if (!admits(hyper, i, values[i]))
      refuse(name, values.size() > 1 ? concat('[', i, ']') : "", " must be in ",
             hyper.lowOpen ? '(' : '[', hyper.low, ", ", hyper.high,
             hyper.highOpen ? ')' : ']', ", found ", formatReal(values[i]));
  std::ranges::copy(values, &hypers[hyper.slot]);
  boundHypers.erase(hyper.slot);
}

void Group::bindHyper(std::string_view name, Tensor value) {
  const Rule::Hyper &hyper =
      rule->hypers[find(*rule, rule->hypers, "hyperparameter", name)];
  if (hyper.defaults.size() != 1)
    refuse(name, " is a tuple, so it cannot be bound to a tensor");
  if (!value.isOnGpu() || value.elements != 1 ||
      (value.dtype != FUSESTEP_F32 && value.dtype != FUSESTEP_F64))
    refuse(name, " must be one f32 or f64 on a GPU, found ", value.formatType(),
           " on ", formatDevice(value.device));
  boundHypers[hyper.slot] = std::move(value);
}

void Group::verifyHypersOn(fusestep_device device) const {
  for (const auto &[slot, value] : boundHypers)
    if (value.device != device)
      refuse(std::ranges::find(rule->hypers, slot, &Rule::Hyper::slot)->name,
             " is on ", formatDevice(value.device), ", and the step runs on ",
             formatDevice(device));
}

void Group::setOption(std::string_view name, int64_t value) {
  if (name == "min_8bit_size") {
    if (value < 0)
      refuse(name, " must not be negative, found ", value);
    minQuantizedSize = value;
  } else {
    const bool common = name == "is_paged" || name == "offload";
    const size_t index =
        common ? 0 : find(*rule, rule->options, "option", name);
    if (value != 0 && value != 1)
      refuse(name, " must be false or true, found ", value);
    if (common)
      (name == "offload" ? offloaded : paged) = value == 1;
    else
      options[index] = value == 1;
  }
  ++revision;
}

void Group::setFormat(const char *state, std::string_view format) {
  if (format != "auto" && format != "weight")
    find(*rule, rule->formats, "state_format", format);
  if (state) {
    const size_t index = find(*rule, rule->states, "state", state);
    if (rule->states[index].precise && format != "f32")
      refuse("the state '", state, "' is precise, so it cannot be ", format);
    formats[index] = format;
  } else {
    std::ranges::fill(formats, format);
  }
  ++revision;
}

std::string_view Group::resolve(std::string_view format,
                                const Tensor &weight) const {
  if (format == "weight" || format == "auto")
    return format == "weight" || weight.dtype == FUSESTEP_BF16
               ? getName(weight.dtype)
               : "f32";
  const bool quantized =
      rule->formats[find(*rule, rule->formats, "state_format", format)]
          .quantized;
  return quantized && weight.elements < minQuantizedSize ? "f32" : format;
}

std::string_view Group::getFormat(std::string_view state,
                                  const Tensor &weight) const {
  const auto found = std::ranges::find(rule->states, state, &Rule::State::name);
  return found == rule->states.end()
             ? ""
             : resolve(formats[found - rule->states.begin()], weight);
}

std::vector<std::string> Group::getVariant(const Tensor &weight) const {
  std::vector<std::string> settings;
  settings.reserve(options.size() + formats.size());
  for (size_t i = 0; i < options.size(); ++i)
    settings.push_back("option=" + rule->options[i].name +
                       (options[i] ? "=true" : "=false"));
  for (size_t i = 0; i < formats.size(); ++i)
    settings.push_back("state-format=" + rule->states[i].name + "=" +
                       std::string(resolve(formats[i], weight)));
  return settings;
}

} // namespace fusestep::runtime
