#include "runtime/bundle/Advice.h"

#include "runtime/core/Error.h"

#include <map>

namespace fusestep::runtime::bundle {
namespace {

/// The flag that asks for each setting, by what the setting decides.
std::map<std::string, std::string> toFlags(const Settings &settings) {
  std::map<std::string, std::string> flags;
  std::string byState;
  std::set<std::string> formats;
  for (const std::string &setting : settings) {
    const size_t first = setting.find('=');
    const size_t last = setting.rfind('=');
    const std::string key = setting.substr(0, first);
    const std::string value = setting.substr(last + 1);
    if (key == "state-format") {
      byState += (byState.empty() ? "" : ",") + setting.substr(first + 1);
      formats.insert(value);
    } else if (key != "grad-dtype" || !settings.contains("dtype=" + value)) {
      flags[setting.substr(0, last)] = "--" + setting;
    }
  }
  if (!formats.empty())
    flags["state-format"] =
        "--state-format=" + (formats.size() == 1 ? *formats.begin() : byState);
  return flags;
}

/// Whether naming a value takes the default out of a bundle.
bool replacesDefault(const std::string &key) {
  return key == "dtype" || key == "state-format" || key.starts_with("option=");
}

} // namespace

std::string advise(const Settings &wanted,
                   const std::vector<Settings> &present) {
  if (std::ranges::any_of(wanted, [](const std::string &setting) {
        return setting.starts_with("sharded=") || setting == "whole-bytes" ||
               setting == "sliced";
      }))
    return "sharded parameters need the compiler";

  std::map<std::string, std::set<std::string>> covered;
  for (const Settings &settings : present)
    for (const auto &[key, flag] : toFlags(settings))
      covered[key].insert(flag);

  std::string added;
  std::string kept;
  for (const auto &[key, flag] : toFlags(wanted)) {
    if (covered[key].contains(flag))
      continue;
    added += " " + flag;
    if (replacesDefault(key))
      for (const std::string &other : covered[key])
        kept += " " + other;
  }
  if (added.empty())
    return "it has each of these, but not all together: " + join(wanted);
  return "compile it again with" + added + " added" +
         (kept.empty() ? "" : ", beside" + kept);
}

} // namespace fusestep::runtime::bundle
