#include "compiler/Bundle/Bundle.h"

#include "compiler/Bundle/Coverage.h"
#include "compiler/Bundle/Prelink.h"
#include "compiler/Driver/Emit.h"
#include "compiler/Plan/Describe.h"
#include "compiler/Spec/Sources.h"
#include "fusestep/abi.h"
#include "fusestep/bundle_format.hpp"

#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace fusestep {
namespace {

class Writer {
public:
  Writer(const Spec &spec, const Coverage &coverage)
      : spec(spec), coverage(coverage) {}

  /// A rule may refuse some kinds of tensor, and then the bundle keeps the
  /// reason. If it refuses them all, the fault is in the choice.
  Error addChoice(const Settings &choice) {
    std::string refusal;
    bool serves = false;
    for (Settings settings : coverage.tensors) {
      settings.insert(choice.begin(), choice.end());
      Expected<Variant> variant = Variant::parse(
          SmallVector<StringRef>(settings.begin(), settings.end()));
      if (!variant)
        return variant.takeError();
      json::Object entry{{"settings", json::Array(settings)}};
      if (Expected<Compilation> planned = Compilation::plan(spec, *variant)) {
        Expected<size_t> program = addProgram(*planned, variant->forGpu);
        if (!program)
          return program.takeError();
        entry["program"] = *program;
        serves = true;
      } else {
        entry["error"] = refusal = toString(planned.takeError());
      }
      variants.push_back(std::move(entry));
    }
    return serves ? Error::success() : createStringError(refusal);
  }

  std::string finish(const json::Value &signature) && {
    const std::string header = formatv(
        "{0}",
        json::Value(json::Object{{"abi", int{FUSESTEP_ABI_VERSION}},
                                 {"plan_format", int{FUSESTEP_PLAN_FORMAT}},
                                 {"signature", signature},
                                 {"cpus", json::Array(coverage.cpus)},
                                 {"variants", std::move(variants)},
                                 {"programs", std::move(programs)}}));
    std::string file(bundle::magic);
    raw_string_ostream out(file);
    support::endian::Writer numbers(out, endianness::little);
    numbers.write<uint64_t>({bundle::format, header.size()});
    out << header << contents;
    numbers.write<uint64_t>(xxh3_64bits(file));
    return file;
  }

private:
  /// Returns the offset and the size.
  json::Value store(StringRef bytes) {
    const auto [known, isNew] = offsets.try_emplace(bytes, contents.size());
    if (isNew)
      contents += bytes;
    return json::Array{known->second, bytes.size()};
  }

  Expected<json::Object> compile(Compilation compilation, StringRef plan,
                                 bool forGpu, StringRef arch) {
    Expected<Target> target = Target::create(forGpu, arch);
    if (!target)
      return target.takeError();
    Expected<std::string> code =
        target->emit(compilation, forGpu ? "ptx" : "object");
    if (!code)
      return code.takeError();
    if (forGpu)
      return json::Object{{"bytes", store(*code)}};
    Expected<Prelinked> image = prelink(*code);
    if (!image)
      return image.takeError();

    json::Array kernels, imports;
    const json::Value parsed = cantFail(json::parse(plan));
    for (const json::Value &phase : *parsed.getAsObject()->getArray("phases")) {
      const auto name = phase.getAsObject()->getString("kernel");
      kernels.push_back(name ? json::Value(image->symbols.at(*name)) : nullptr);
    }
    for (const auto &[slot, name] : image->imports)
      imports.push_back(json::Object{{"name", name}, {"slot", slot}});
    return json::Object{{"bytes", store(image->bytes)},
                        {"kernels", std::move(kernels)},
                        {"imports", std::move(imports)}};
  }

  /// Returns its number. Variants that come to one plan share a program.
  Expected<size_t> addProgram(const Compilation &planned, bool forGpu) {
    const auto [known, isNew] =
        numbers.try_emplace({planned.print(), forGpu}, programs.size());
    if (!isNew)
      return known->second;
    const std::string plan = serializePlan(planned.getPlan());
    json::Object code;
    for (const std::string &arch : forGpu ? coverage.gpus : coverage.cpus) {
      Expected<json::Object> compiled =
          compile(planned.clone(), plan, forGpu, arch);
      if (!compiled)
        return compiled.takeError();
      code[arch] = std::move(*compiled);
    }
    programs.push_back(
        json::Object{{"plan", store(plan)}, {"code", std::move(code)}});
    return known->second;
  }

  const Spec &spec;
  const Coverage &coverage;
  json::Array variants, programs;
  /// Of programs, by their plan's IR and whether they are for a GPU.
  std::map<std::pair<std::string, bool>, size_t> numbers;
  std::string contents;
  StringMap<size_t> offsets;
};

} // namespace

Expected<std::string> makeBundle(const Spec &spec, ArrayRef<StringRef> flags) {
  const json::Value signature = cantFail(json::parse(spec.getSignature()));
  Expected<Coverage> coverage =
      Coverage::parse(*signature.getAsObject(), flags);
  if (!coverage)
    return coverage.takeError();
  Writer writer(spec, *coverage);
  for (Settings choice : coverage->choices) {
    if (Error error = writer.addChoice(choice))
      return error;
    choice.emplace("target=cuda");
    if (!coverage->gpus.empty())
      if (Error error = writer.addChoice(choice))
        return error;
  }
  return std::move(writer).finish(signature);
}

bool isBundle(StringRef rule) {
  // A pipe can be read only once, and the spec's parser needs it.
  if (openShipped(rule.lower() + ".mlir") || !sys::fs::is_regular_file(rule))
    return false;
  const auto start = MemoryBuffer::getFileSlice(rule, bundle::magic.size(), 0);
  return start && (*start)->getBuffer() == StringRef(bundle::magic);
}

} // namespace fusestep
