#include "compiler/Bundle/Coverage.h"

#include "compiler/Target/CUDA/Nvrtc.h"
#include "fusestep/bundle_format.hpp"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace llvm;

namespace fusestep {
namespace {

/// The weights of a three-dimensional convolution have five axes.
constexpr unsigned usualAxes = 5;

using Alternatives = std::set<Settings>;

void multiply(Alternatives &product, const Alternatives &factor) {
  Alternatives result;
  for (const Settings &known : product)
    for (Settings more : factor) {
      more.insert(known.begin(), known.end());
      result.insert(std::move(more));
    }
  product = std::move(result);
}

Alternatives oneOf(const Twine &prefix, ArrayRef<StringRef> values) {
  Alternatives each;
  for (const StringRef value : values)
    each.insert({(prefix + value).str()});
  return each;
}

Alternatives orNone(Alternatives each) {
  each.emplace();
  return each;
}

auto getEntries(const json::Object &signature, StringRef key) {
  return map_range(*signature.getArray(key),
                   [](const json::Value &entry) -> const json::Object & {
                     return *entry.getAsObject();
                   });
}

StringRef getName(const json::Object &entry) {
  return *entry.getString("name");
}

class Reader {
public:
  Reader(const json::Object &signature, ArrayRef<StringRef> flags)
      : signature(signature) {
    for (const StringRef flag : flags) {
      const auto [key, value] = flag.split('=');
      if (key == "state-format" || key == "option")
        unread[key].push_back(value);
      else
        value.split(unread[key], ',');
    }
  }

  Expected<Coverage> read() {
    coverage.choices = coverage.tensors = {{}};
    for (const auto part :
         {&Reader::readMachines, &Reader::readOptions, &Reader::readFormats,
          &Reader::readTransforms, &Reader::readTypes, &Reader::readTraits})
      if (Error error = (this->*part)())
        return error;
    if (any_of(take("emit"), [](StringRef what) { return what != "bundle"; }))
      return createStringError("cannot emit both a bundle and something else");
    if (!unread.empty())
      return createStringError("a bundle does not take --" +
                               unread.begin()->first);
    return std::move(coverage);
  }

private:
  SmallVector<StringRef> take(StringRef key, ArrayRef<StringRef> usual = {}) {
    const auto given = unread.extract(key);
    return given ? given.mapped() : to_vector(usual);
  }

  Error readMachines() {
    for (const StringRef arch : take("arch")) {
      if (is_contained(bundle::cpus, std::string_view(arch)))
        coverage.cpus.emplace(arch);
      else if (!errorToBool(cuda::checkArch(arch)))
        coverage.gpus.emplace(arch);
      else
        return createStringError("a bundle cannot hold code for '" + arch +
                                 "'; expected " + join(bundle::cpus, ", ") +
                                 ", or a GPU such as sm_90");
    }
    for (const StringRef target : take("target")) {
      if (target != "cpu" && target != "cuda")
        return createStringError("the target '" + target +
                                 "' is not supported; expected cpu or cuda");
      if (target == "cuda" && coverage.gpus.empty())
        coverage.gpus.emplace("sm_80");
    }
    // The host checks requirements even for a GPU, so there is always a CPU.
    if (coverage.cpus.empty())
      coverage.cpus = {bundle::cpus.begin(), bundle::cpus.end()};
    return Error::success();
  }

  /// The pipeline refuses names and values that the rule does not know.
  Error readOptions() {
    std::map<StringRef, Alternatives> options;
    for (const StringRef choice : take("option")) {
      const auto [name, text] = choice.split('=');
      std::string value = text.empty() ? "true" : text.str();
      if (int64_t number = 0; !text.getAsInteger(10, number))
        value = itostr(number);
      options[name].insert({("option=" + name + "=" + value).str()});
    }
    for (const json::Object &option : getEntries(signature, "options")) {
      const StringRef name = getName(option);
      const std::string value = formatv("{0}", *option.get("default"));
      options.try_emplace(name, oneOf("option=" + name + "=", {value}));
    }
    for (const auto &[name, values] : options)
      multiply(coverage.choices, values);
    return Error::success();
  }

  [[nodiscard]] Expected<bool> isQuantized(StringRef name) const {
    const auto formats = getEntries(signature, "formats");
    for (const json::Object &format : formats)
      if (getName(format) == name)
        return *format.getBoolean("quantized");
    return createStringError("unknown state format '" + name + "'; expected " +
                             join(map_range(formats, getName), ", "));
  }

  /// Adds one list of formats, and what it comes to for a small tensor.
  Error addFormats(StringRef list, Alternatives &alternatives) const {
    std::map<StringRef, StringRef> chosen;
    for (const json::Object &state : getEntries(signature, "states"))
      if (!*state.getBoolean("precise"))
        chosen[getName(state)];
    StringRef others = "f32";
    for (const StringRef item : split(list, ',')) {
      const auto [name, format] = item.split('=');
      if (format.empty())
        others = name;
      else if (chosen.contains(name))
        chosen[name] = format;
      else
        return createStringError(getName(signature) + " has no state '" + name +
                                 "' that can take a format");
    }
    if (Error error = isQuantized(others).takeError())
      return error;

    Settings large, small;
    for (auto [state, format] : chosen) {
      format = format.empty() ? others : format;
      Expected<bool> quantized = isQuantized(format);
      if (!quantized)
        return quantized.takeError();
      const std::string prefix = ("state-format=" + state + "=").str();
      large.insert(prefix + format.str());
      small.insert(prefix + (*quantized ? "f32" : format.str()));
    }
    alternatives.insert({large, small});
    return Error::success();
  }

  Error readFormats() {
    Alternatives alternatives;
    for (const StringRef list : take("state-format", {"f32"}))
      if (Error error = addFormats(list, alternatives))
        return error;
    multiply(coverage.choices, alternatives);
    return Error::success();
  }

  Error readTransforms() {
    for (const StringRef flag : {"clip", "unscale"})
      if (!take(flag).empty())
        multiply(coverage.choices, {Settings(), Settings{flag.str()}});
    SmallVector<StringRef> roundings = take("rounding");
    erase(roundings, "nearest");
    multiply(coverage.choices, orNone(oneOf("rounding=", roundings)));
    return Error::success();
  }

  /// Until it has a gradient, a weight is taken to have one of its own type.
  Error readTypes() {
    const Alternatives masters =
        orNone(oneOf("master-weights=", take("master-weights")));
    const Alternatives grads = oneOf("grad-dtype=", take("grad-dtype"));
    const SmallVector<StringRef> dtypes = take("dtype", {"f32"});
    if (masters.size() > 1 && count(dtypes, "f32") == std::ssize(dtypes))
      return createStringError("--master-weights needs a --dtype of 16 bits");
    Alternatives types;
    for (const StringRef dtype : dtypes) {
      Alternatives each = grads;
      each.merge(oneOf("grad-dtype=", dtype));
      multiply(each, oneOf("dtype=", dtype));
      if (dtype != "f32")
        multiply(each, masters);
      types.merge(each);
    }
    multiply(coverage.choices, types);
    multiply(coverage.choices,
             orNone(oneOf("copy-dtype=", take("copy-dtype"))));
    return Error::success();
  }

  Error readTraits() {
    if (!take("trait").empty())
      return createStringError(
          "a bundle does not take --trait, since it covers every value");
    Alternatives axes;
    for (unsigned count = 0; count <= usualAxes; ++count)
      axes.insert({"axes=" + utostr(count)});
    for (const StringRef text : take("axes")) {
      unsigned count = 0;
      if (text.getAsInteger(10, count))
        return createStringError("expected a number of axes, found '" + text +
                                 "'");
      axes.insert({"axes=" + utostr(count)});
    }

    std::set<StringRef> traits;
    for (const json::Value &trait : *signature.getArray("traits"))
      traits.insert(*trait.getAsString());
    for (const StringRef trait : traits)
      if (trait == "axes")
        multiply(coverage.tensors, axes);
      else if (trait == "aspect")
        multiply(coverage.tensors, oneOf("trait=aspect=", {"-1", "0", "1"}));
      else if (trait.starts_with("exceeds "))
        multiply(coverage.tensors, oneOf("trait=" + trait + "=", {"0", "1"}));
    if (*signature.getBoolean("calls"))
      multiply(coverage.tensors, {Settings(), Settings{"strided"}});
    return Error::success();
  }

  const json::Object &signature;
  /// The values of each flag.
  std::map<StringRef, SmallVector<StringRef>> unread;
  Coverage coverage;
};

} // namespace

Expected<Coverage> Coverage::parse(const json::Object &signature,
                                   ArrayRef<StringRef> flags) {
  return Reader(signature, flags).read();
}

} // namespace fusestep
