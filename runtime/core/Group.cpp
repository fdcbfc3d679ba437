#include "runtime/core/Group.h"

#include "runtime/core/Error.h"
#include "runtime/core/Json.h"
#include "support/Suggest.h"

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
           entries.empty() ? "none" : join(entries, &Entry::name),
           suggest(name, entries, &Entry::name));
  return found - entries.begin();
}

bool admits(const Rule::Hyper &hyper, size_t member, double value) {
  if (std::isnan(value))
    return std::isnan(hyper.defaults[member]);
  return (hyper.lowOpen ? value > hyper.low : value >= hyper.low) &&
         (hyper.highOpen ? value < hyper.high : value <= hyper.high);
}

bool toSwitch(std::string_view name, int64_t value) {
  if (value != 0 && value != 1)
    refuse(name, " must be false or true, found ", value);
  return value == 1;
}

} // namespace

Group::Group(const Rule &rule)
    : rule(&rule), formats(rule.states.size(), "f32") {
  for (const Rule::Hyper &hyper : rule.hypers)
    hypers.insert(hypers.end(), hyper.defaults.begin(), hyper.defaults.end());
  hypers.push_back(1);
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
  updateClipped();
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
  updateClipped();
}

void Group::updateClipped() {
  const size_t slot = rule->hypers.back().slot;
  const bool given = !std::isnan(hypers[slot]) || boundHypers.contains(slot);
  if (std::exchange(clipped, given) != given)
    ++revision;
}

void Group::setUnscaled(bool value) {
  if (std::exchange(unscaled, value) != value)
    ++revision;
}

void Group::setLossScale(double value, const Tensor *tensor) {
  hypers.back() = value;
  if (tensor)
    boundHypers[hypers.size() - 1] = *tensor;
  else
    boundHypers.erase(hypers.size() - 1);
}

void Group::verifyHypersOn(fusestep_device device) const {
  for (const auto &[slot, value] : boundHypers)
    if (value.device != device && slot + 1 < hypers.size())
      refuse(std::ranges::find(rule->hypers, slot, &Rule::Hyper::slot)->name,
             " is on ", formatDevice(value.device), ", and the step runs on ",
             formatDevice(device));
}

bool Group::setCommonOption(std::string_view name, int64_t value) {
  if (name == "min_8bit_size") {
    if (value < 0)
      refuse(name, " must not be negative, found ", value);
    minQuantizedSize = value;
  } else if (name == "master_weights") {
    if (value < FUSESTEP_NO_MASTER || value > FUSESTEP_MASTER_SPLIT)
      refuse(name, " must be 0, 1 or 2, found ", value);
    master = value;
  } else if (name == "flatten_from") {
    if (value != 0 && value < 3)
      refuse(name, " must be 0, or a number of axes from 3, found ", value);
    flattenFrom = value;
  } else if (name == "seed") {
    seed = value;
  } else if (name == "stochastic") {
    stochastic = toSwitch(name, value);
  } else if (name == "is_paged") {
    paged = toSwitch(name, value);
  } else if (name == "offload") {
    offloaded = toSwitch(name, value);
  } else {
    return false;
  }
  return true;
}

void Group::setOption(std::string_view name, int64_t value) {
  if (!setCommonOption(name, value)) {
    const size_t index = find(*rule, rule->options, "option", name);
    options[index] =
        rule->options[index].isSwitch ? int64_t{toSwitch(name, value)} : value;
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
                                const Outline &weight) const {
  if (format == "weight" || format == "auto")
    return format == "weight" || (weight.dtype == FUSESTEP_BF16 &&
                                  master == FUSESTEP_NO_MASTER)
               ? getName(weight.dtype)
               : "f32";
  const bool quantized =
      rule->formats[find(*rule, rule->formats, "state_format", format)]
          .quantized;
  const bool small = weight.getGrid().countItems() < minQuantizedSize;
  return quantized && (small || !weight.mayPack()) ? "f32" : format;
}

std::string_view Group::getFormat(std::string_view state,
                                  const Outline &weight) const {
  const auto found = std::ranges::find(rule->states, state, &Rule::State::name);
  return found == rule->states.end() || found->precise
             ? ""
             : resolve(formats[found - rule->states.begin()], weight);
}

void Group::addTraits(const Outline &weight,
                      std::vector<std::string> &settings) const {
  const auto [matrices, rows, columns] = weight.getGrid();
  for (const std::string &trait : rule->traits) {
    constexpr std::string_view exceeds = "exceeds ";
    if (trait == "axes") {
      settings.push_back(concat("axes=", weight.countAxes()));
    } else if (trait == "aspect") {
      settings.push_back(
          concat("trait=aspect=", std::clamp<int64_t>(rows - columns, -1, 1)));
    } else if (trait.starts_with(exceeds)) {
      const int64_t limit = options[find(*rule, rule->options, "option",
                                         trait.substr(exceeds.size()))];
      settings.push_back(
          concat("trait=", trait, "=", std::min(rows, columns) > limit));
    }
  }
}

std::vector<std::string> Group::getVariant(const Outline &weight) const {
  std::vector<std::string> settings;
  settings.reserve(options.size() + formats.size());
  for (size_t i = 0; i < options.size(); ++i) {
    const Rule::Option &option = rule->options[i];
    const char *const truth = options[i] != 0 ? "true" : "false";
    settings.push_back("option=" + option.name + "=" +
                       (option.isSwitch ? truth : std::to_string(options[i])));
  }
  for (size_t i = 0; i < formats.size(); ++i)
    if (!rule->states[i].precise)
      settings.push_back("state-format=" + rule->states[i].name + "=" +
                         std::string(resolve(formats[i], weight)));
  addTraits(weight, settings);
  if (master != FUSESTEP_NO_MASTER && weight.dtype != FUSESTEP_F32)
    settings.emplace_back(master == FUSESTEP_MASTER_F32
                              ? "master-weights=f32"
                              : "master-weights=split");
  return settings;
}

std::vector<std::string> Group::getTransforms() const {
  std::vector<std::string> settings;
  for (const auto &[wanted, setting] :
       {std::pair(clipped, "clip"), std::pair(unscaled, "unscale"),
        std::pair(stochastic, "rounding=stochastic")})
    if (wanted)
      settings.emplace_back(setting);
  return settings;
}

} // namespace fusestep::runtime
