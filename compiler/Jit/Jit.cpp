#include "compiler/Jit/Jit.h"

#include "compiler/Driver/Emit.h"
#include "compiler/Jit/DiskCache.h"
#include "compiler/Plan/Describe.h"

#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/JSON.h"

#include <mutex>

using namespace llvm;

namespace fusestep {
namespace {

class Jit {
public:
  Expected<fusestep_program> get(const Spec &spec,
                                 ArrayRef<StringRef> settings) {
    const std::scoped_lock lock(mutex);
    Expected<Variant> variant = Variant::parse(settings);
    if (!variant)
      return variant.takeError();
    Expected<Target> target = Target::create(variant->forGpu, variant->arch);
    if (!target)
      return target.takeError();
    Expected<std::string> identity = target->getIdentity();
    if (!identity)
      return identity.takeError();
    std::string text;
    raw_string_ostream(text) << spec.getModule();
    const std::string key =
        makeCacheKey({text, join(settings, "\n"), *identity});

    if (!variants.contains(key)) {
      std::optional<Artifact> artifact = readCache(key);
      if (!artifact) {
        if (Error error =
                compile(spec, *variant, *target, *identity).moveInto(artifact))
          return error;
        writeCache(key, *artifact);
      }
      const std::string content =
          makeCacheKey({artifact->plan, artifact->object});
      if (variant->forGpu)
        programs.try_emplace(content,
                             Program{artifact->plan, {}, artifact->object});
      else if (!programs.contains(content))
        if (Error error = link(content, std::move(*artifact)))
          return error;
      variants[key] = &programs.at(content);
    }
    const Program &program = *variants.at(key);
    return fusestep_program{program.plan.c_str(), program.kernels.data(),
                            program.kernels.size(),
                            variant->forGpu ? program.image.c_str() : nullptr};
  }

private:
  struct Program {
    std::string plan;
    std::vector<fusestep_kernel> kernels;
    std::string image;
  };

  /// Variants often come to one plan, as for two numbers of axes that the rule
  /// treats alike. They then share a program.
  Expected<Artifact> compile(const Spec &spec, const Variant &variant,
                             Target &target, StringRef identity) {
    Expected<Compilation> compilation = Compilation::plan(spec, variant);
    if (!compilation)
      return compilation.takeError();
    Artifact &artifact =
        compiled[makeCacheKey({compilation->print(), identity})];
    if (artifact.object.empty()) {
      artifact.plan = serializePlan(compilation->getPlan());
      if (Error error =
              target.emitLoadable(*compilation).moveInto(artifact.object))
        return error;
    }
    return artifact;
  }

  Error start() {
    if (Error error = orc::LLJITBuilder()
                          .setPlatformSetUp(orc::setUpInactivePlatform)
                          .create()
                          .moveInto(engine))
      return error;
    // Kernels call pow and the like, and on old CPUs the f16 conversions. A
    // host that loaded us privately does not have these in its global scope.
    for (const char *library : {"libm.so.6", "libgcc_s.so.1"}) {
      auto symbols = orc::DynamicLibrarySearchGenerator::Load(library, '\0');
      if (!symbols)
        return symbols.takeError();
      engine->getProcessSymbolsJITDylib()->addGenerator(std::move(*symbols));
    }
    return Error::success();
  }

  Error link(StringRef key, Artifact artifact) {
    if (!engine)
      if (Error error = start())
        return error;
    Expected<orc::JITDylib &> library =
        engine->createJITDylib(utostr(libraries++));
    if (!library)
      return library.takeError();
    if (Error error = engine->addObjectFile(
            *library, MemoryBuffer::getMemBufferCopy(artifact.object)))
      return error;

    const json::Value plan = cantFail(json::parse(artifact.plan));
    Program program{std::move(artifact.plan), {}, {}};
    for (const json::Value &phase : *plan.getAsObject()->getArray("phases")) {
      const auto name = phase.getAsObject()->getString("kernel");
      Expected<orc::ExecutorAddr> kernel =
          name ? engine->lookup(*library, *name) : orc::ExecutorAddr();
      if (!kernel)
        return kernel.takeError();
      program.kernels.push_back(kernel->toPtr<fusestep_kernel>());
    }
    programs[key] = std::move(program);
    return Error::success();
  }

  std::mutex mutex;
  std::unique_ptr<orc::LLJIT> engine;
  unsigned libraries = 0;
  // By a digest of the plan's IR, of the artifact, and of the spec and
  // settings.
  StringMap<Artifact> compiled;
  StringMap<Program> programs;
  StringMap<const Program *> variants;
};

} // namespace

Expected<fusestep_program> getProgram(const Spec &spec,
                                      ArrayRef<StringRef> settings) {
  // Never destroyed: another thread may still be stepping at exit.
  static Jit &jit = *new Jit;
  return jit.get(spec, settings);
}

} // namespace fusestep
