#include "compiler/Jit/Jit.h"

#include "compiler/Driver/Pipeline.h"
#include "compiler/Jit/DiskCache.h"
#include "compiler/Plan/Describe.h"
#include "compiler/Target/CUDA/Nvrtc.h"

#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/JSON.h"

#include <mutex>

using namespace llvm;

namespace fusestep {
namespace {

/// All of a target that shapes code, for the cache's key.
Expected<std::string> identifyTarget(const Variant &variant) {
  if (variant.forGpu)
    return cuda::runNvrtc("", variant.arch, FUSESTEP_NVRTC_IDENTITY);
  Expected<cpu::Machine> machine = cpu::Machine::create(variant.arch);
  if (!machine)
    return machine.takeError();
  return machine->getIdentity();
}

Expected<std::string> emitCode(Compilation &compilation,
                               const Variant &variant) {
  if (variant.forGpu) {
    Expected<std::string> source = compilation.emitCuda();
    return source
               ? cuda::runNvrtc(*source, variant.arch, FUSESTEP_NVRTC_LOADABLE)
               : std::move(source);
  }
  Expected<cpu::Machine> machine = cpu::Machine::create(variant.arch);
  if (!machine)
    return machine.takeError();
  return compilation.emit(*machine, cpu::Output::Object);
}

Expected<Artifact> compile(const Spec &spec, const Variant &variant) {
  Expected<Compilation> compilation = Compilation::plan(spec, variant);
  if (!compilation)
    return compilation.takeError();
  std::string plan = serializePlan(compilation->getPlan());
  Expected<std::string> code = emitCode(*compilation, variant);
  if (!code)
    return code.takeError();
  return Artifact{std::move(plan), std::move(*code)};
}

class Jit {
public:
  Expected<fusestep_program> get(const Spec &spec,
                                 ArrayRef<StringRef> settings) {
    const std::scoped_lock lock(mutex);
    Expected<Variant> variant = Variant::parse(settings);
    if (!variant)
      return variant.takeError();
    Expected<std::string> target = identifyTarget(*variant);
    if (!target)
      return target.takeError();
    std::string text;
    raw_string_ostream(text) << spec.getModule();
    const std::string key = makeCacheKey({text, join(settings, "\n"), *target});

    if (!programs.contains(key)) {
      std::optional<Artifact> artifact = readCache(key);
      if (!artifact) {
        if (Error error = compile(spec, *variant).moveInto(artifact))
          return error;
        writeCache(key, *artifact);
      }
      if (variant->forGpu)
        programs[key] = {
            std::move(artifact->plan), {}, std::move(artifact->object)};
      else if (Error error = link(key, std::move(*artifact)))
        return error;
    }
    const Program &program = programs.at(key);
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
  StringMap<Program> programs;
};

} // namespace

Expected<fusestep_program> getProgram(const Spec &spec,
                                      ArrayRef<StringRef> settings) {
  // Never destroyed: another thread may still be stepping at exit.
  static Jit &jit = *new Jit;
  return jit.get(spec, settings);
}

} // namespace fusestep
