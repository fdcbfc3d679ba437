#include "compiler/Check/Check.h"

#include "compiler/Check/Speed.h"
#include "fusestep/abi.h"
#include "support/Suggest.h"

#include <charconv>
#include <cmath>
#include <functional>
#include <set>

namespace fusestep::checker {
namespace {

/// In the order of fusestep_dtype.
constexpr std::array<std::string_view, 3> typeNames = {"f32", "bf16", "f16"};

[[noreturn]] void refuse(const std::string &message) {
  throw Error(FUSESTEP_INVALID, message.c_str());
}

/// Removes and returns what comes before the first `mark`.
std::string_view cut(std::string_view &text, char mark) {
  const std::string_view head = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

template <typename Number>
Number parse(std::string_view text, const std::string &name) {
  Number number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    refuse("cannot read '" + std::string(text) + "' as a value of '" + name +
           "'");
  return number;
}

template <typename Entries>
auto &find(Entries &entries, const std::string &kind, const std::string &name) {
  if (!entries.contains(name))
    refuse(
        "the rule has no " + kind + " '" + name + "'" +
        suggest(name, entries, [](const auto &entry) { return entry.first; }));
  return entries.at(name);
}

struct Request {
  void set(const interpreter::Rule &rule, std::string_view setting) {
    const std::string key(cut(setting, '='));
    narrowed |= key == "dtype" || key == "state-format";
    if (key == "dtype") {
      const auto *found = std::ranges::find(typeNames, setting);
      if (found == typeNames.end())
        refuse("expected the type f32, bf16 or f16, found '" +
               std::string(setting) + "'");
      base.type = static_cast<fusestep_dtype>(found - typeNames.begin());
    } else if (key == "state-format") {
      base.format = setting;
      if (setting.find_first_of(",=") != std::string_view::npos)
        refuse("'check' takes one format for all state");
      find(rule.formats, "format", base.format);
    } else if (key == "option") {
      const std::string name(cut(setting, '='));
      int64_t &value = find(base.options, "option", name);
      const bool truth = setting.empty() || setting == "true";
      value = truth || setting == "false" ? int64_t{truth}
                                          : parse<int64_t>(setting, name);
    } else if (key == "hyper") {
      const std::string name(cut(setting, '='));
      std::vector<double> &values = find(base.hypers, "hyperparameter", name);
      for (values.clear(); !setting.empty();) {
        const std::string_view text = cut(setting, ',');
        values.push_back(text == "none" ? NAN : parse<double>(text, name));
      }
    } else if (key == "no-timing") {
      timed = false;
    } else {
      refuse("'check' does not take --" + key);
    }
  }

  Case base;
  /// Only `base` is wanted.
  bool narrowed = false;
  bool timed = true;
};

struct Row {
  Case setup;
  /// The settings that differ from the request's, other than storage.
  std::string changes;
};

/// Each switch flipped, and each number that is zero or unset given a value,
/// since those usually turn a part of the rule off.
std::vector<std::string> listChanges(const interpreter::Rule &rule,
                                     const Case &base) {
  std::vector<std::string> changes;
  changes.reserve(rule.switches.size());
  for (const std::string &name : rule.switches)
    changes.push_back("option=" + name +
                      (base.options.at(name) != 0 ? "=false" : "=true"));
  for (const auto &[name, values] : base.hypers)
    if (values.size() == 1 && (values[0] == 0 || std::isnan(values[0])))
      changes.push_back("hyper=" + name + (values[0] == 0 ? "=0.25" : "=4"));
  return changes;
}

/// Empty if the rule's ranges and requirements allow these settings.
std::string findObjection(const Subject &subject, const Case &setup) {
  try {
    Optimizer optimizer = setup.create(subject, 1);
    optimizer.addParam(0, {nullptr, setup.type, {0, 0}});
    optimizer.prepare();
  } catch (const Error &error) {
    if (error.status() != FUSESTEP_INVALID)
      throw;
    return error.what();
  }
  return "";
}

/// A change that is refused alone is tried with each other one.
void addChanges(const Subject &subject, const Request &request,
                std::vector<Row> &rows, std::vector<std::string> &refusals) {
  const std::vector<std::string> changes =
      listChanges(subject.interpreted, request.base);
  const auto attempt = [&](const std::set<std::string> &settings) {
    Request changed = request;
    std::string text;
    for (const std::string &setting : settings) {
      changed.set(subject.interpreted, setting);
      text += (text.empty() ? "" : " ") + setting.substr(setting.find('=') + 1);
    }
    const std::string objection = findObjection(subject, changed.base);
    if (objection.empty() && std::ranges::count(rows, text, &Row::changes) == 0)
      rows.push_back({changed.base, text});
    return objection.empty() ? "" : text + ": " + objection;
  };
  for (const std::string &change : changes)
    if (const std::string refusal = attempt({change});
        !refusal.empty() &&
        std::ranges::none_of(changes, [&](const std::string &other) {
          return attempt({change, other}).empty();
        }))
      refusals.push_back(refusal);
}

std::vector<Row> listStorage(const interpreter::Rule &rule, const Case &base) {
  std::vector<Row> rows;
  std::multimap<unsigned, std::string, std::greater<>> byWidth;
  for (const auto &[name, format] : rule.formats)
    byWidth.emplace(format.bits, name);
  for (const auto &[bits, name] : byWidth)
    rows.emplace_back(Row{base, ""}).setup.format = name;
  for (const fusestep_dtype type : {FUSESTEP_BF16, FUSESTEP_F16})
    rows.emplace_back(Row{base, ""}).setup.type = type;
  return rows;
}

/// Pads each cell to its column's width.
std::string layOut(const std::vector<std::string> &cells) {
  constexpr std::array<size_t, 7> widths = {9, 10, 10, 10, 11, 8, 0};
  std::string line;
  for (size_t index = 0; index < cells.size(); ++index) {
    const size_t end = line.size() + widths.at(index);
    line += cells[index] + ' ';
    line.resize(std::max(line.size(), end), ' ');
  }
  return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

void report(const Subject &subject, const Request &request,
            const std::function<void(const std::string &)> &print) {
  if (const std::string objection = findObjection(subject, request.base);
      !objection.empty())
    refuse(objection);
  std::vector<Row> rows = {{request.base, ""}};
  std::vector<std::string> refusals;
  if (!request.narrowed) {
    rows = listStorage(subject.interpreted, request.base);
    addChanges(subject, request, rows, refusals);
  }
  size_t cases = 0;
  size_t failures = 0;
  for (const auto &[setup, change] : rows) {
    const Outcome outcome = runTrial(subject, setup);
    if (cases++ == 0) {
      print(layOut({"weights", "state", "error", "drift", "ns/weight", "stream",
                    "with"}));
      refusals.insert(refusals.end(), outcome.refusals.begin(),
                      outcome.refusals.end());
    }
    std::vector<std::string> cells = {std::string(typeNames.at(setup.type)),
                                      setup.format,
                                      formatReal(outcome.error, 2),
                                      formatReal(outcome.drift, 2),
                                      "-",
                                      "-",
                                      change};
    if (request.timed && change.empty()) {
      const Speed speed = measureSpeed(subject, setup);
      cells[4] = formatReal(speed.nanoseconds);
      cells[5] = std::to_string(std::lround(100 * speed.ofStream)) + "%";
    }
    print(layOut(cells) +
          (outcome.fault.empty() ? "" : "  FAILED: " + outcome.fault + '\n'));
    failures += outcome.fault.empty() ? 0 : 1;
  }
  for (const std::string &refusal : refusals)
    print("left out " + refusal + '\n');
  const std::string tally = " of " + std::to_string(cases) + " cases";
  if (failures > 0)
    refuse(subject.interpreted.name + " failed " + std::to_string(failures) +
           tally);
  print(subject.interpreted.name + " passed " + std::to_string(cases) + tally +
        '\n');
}

} // namespace

fusestep_status run(fusestep_rule *rule, mlir::Operation *module,
                    const char *const *settings, fusestep_writer write,
                    void *context) noexcept {
  try {
    const Subject subject = {Rule(rule), interpreter::Rule(module)};
    Request request;
    request.base.hypers = subject.interpreted.hypers;
    request.base.options = subject.interpreted.options;
    for (; settings && *settings; ++settings)
      request.set(subject.interpreted, *settings);
    report(subject, request, [&](const std::string &text) {
      write(context, text.data(), text.size());
    });
    return FUSESTEP_OK;
  } catch (const Error &error) {
    return fusestep_fail(error.status(), error.what());
  } catch (const std::bad_alloc &) {
    return fusestep_fail(FUSESTEP_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return fusestep_fail(FUSESTEP_INVALID, error.what());
  }
}

} // namespace fusestep::checker
