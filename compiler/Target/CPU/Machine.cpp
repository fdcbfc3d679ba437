#include "compiler/Target/CPU/Machine.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"

#include <mutex>

using namespace llvm;

namespace fusestep::cpu {
namespace {

void initializeBackEnds() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

struct Processor {
  Triple triple;
  std::string name;
  std::string features;
};

Expected<Processor> getHost() {
  const StringRef limit = std::getenv("FUSESTEP_MAX_ISA");
  if (!limit.empty() && limit != "avx2")
    return createStringError("FUSESTEP_MAX_ISA must be avx2 or empty, found '" +
                             limit + "'");
  const auto isAllowed = [&](StringRef name) {
    return limit.empty() ||
           !(name.starts_with("avx512") || name.starts_with("avx10"));
  };
  SmallVector<std::string> features;
  for (const auto &[name, present] : sys::getHostCPUFeatures())
    features.push_back(((present && isAllowed(name) ? "+" : "-") + name).str());
  llvm::sort(features);
  return Processor{Triple(sys::getProcessTriple()), sys::getHostCPUName().str(),
                   join(features, ",")};
}

Expected<Processor> findProcessor(StringRef arch) {
  if (arch == "native")
    return getHost();
  const StringRef name = StringSwitch<StringRef>(arch)
                             .Case("avx512", "x86-64-v4")
                             .Case("avx2", "x86-64-v3")
                             .Cases({"neon", "aarch64"}, "generic")
                             .Default(arch);
  if (X86::parseArchX86(name, /*Only64Bit=*/true) != X86::CK_None)
    return Processor{Triple("x86_64-unknown-linux-gnu"), name.str(), ""};
  if (AArch64::parseCpu(name))
    return Processor{Triple("aarch64-unknown-linux-gnu"), name.str(), "+neon"};
  return createStringError(
      "unknown CPU architecture '" + arch +
      "'; expected native, avx512, avx2, neon, or LLVM's name for an x86-64 or "
      "AArch64 processor");
}

} // namespace

Expected<Machine> Machine::create(StringRef arch) {
  static std::once_flag once;
  std::call_once(once, initializeBackEnds);

  Expected<Processor> processor = findProcessor(arch);
  if (!processor)
    return processor.takeError();
  std::string error;
  const Target *backEnd =
      TargetRegistry::lookupTarget(processor->triple, error);
  if (!backEnd)
    return createStringError(error);

  // The plan has already said which products are fused.
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return Machine(backEnd->createTargetMachine(
      processor->triple, processor->name, processor->features, options,
      Reloc::PIC_, CodeModel::Small, CodeGenOptLevel::Default));
}

const Isa &Machine::getIsa() const {
  const MCSubtargetInfo &features = *target->getMCSubtargetInfo();
  if (target->getTargetTriple().isAArch64())
    return *findIsa("neon");
  if (features.checkFeatures("+avx512vbmi,+avx512dq"))
    return *findIsa(target->getTargetCPU() == "znver4" ? "znver4" : "vbmi");
  if (features.checkFeatures("+avx512bw,+avx512dq"))
    return *findIsa("avx512");
  return *findIsa(features.checkFeatures("+avx2") ? "avx2" : "generic");
}

std::string Machine::getIdentity() const {
  return join_items(' ', target->getTargetTriple().str(),
                    target->getTargetCPU(), target->getTargetFeatureString());
}

/// The kernels arrive vectorized and interleaved. These few passes leave the
/// same loops as -O2, in a fraction of the time.
void Machine::optimize(Module &module) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(target.get());
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);

  LoopPassManager loopPasses;
  loopPasses.addPass(LoopRotatePass());
  loopPasses.addPass(LICMPass(LICMOptions()));
  FunctionPassManager passes;
  passes.addPass(EarlyCSEPass());
  passes.addPass(InstCombinePass());
  passes.addPass(createFunctionToLoopPassAdaptor(std::move(loopPasses),
                                                 /*UseMemorySSA=*/true));
  passes.addPass(SimplifyCFGPass());
  passes.addPass(InstCombinePass());
  createModuleToFunctionPassAdaptor(std::move(passes)).run(module, modules);
}

Expected<std::string> Machine::emit(mlir::ModuleOp kernels, Output output) {
  mlir::registerBuiltinDialectTranslation(*kernels.getContext());
  mlir::registerLLVMDialectTranslation(*kernels.getContext());
  LLVMContext context;
  const std::unique_ptr<Module> module =
      mlir::translateModuleToLLVMIR(kernels, context, "fusestep");
  if (!module)
    return createStringError("cannot translate the kernels to LLVM IR");
  module->setTargetTriple(target->getTargetTriple());
  module->setDataLayout(target->createDataLayout());
  for (Function &function : *module)
    function.setDoesNotThrow();
  optimize(*module);

  SmallString<0> bytes;
  raw_svector_ostream out(bytes);
  if (output == Output::LlvmIr) {
    module->print(out, nullptr);
  } else {
    legacy::PassManager passes;
    if (target->addPassesToEmitFile(passes, out, nullptr,
                                    output == Output::Object
                                        ? CodeGenFileType::ObjectFile
                                        : CodeGenFileType::AssemblyFile))
      return createStringError("LLVM cannot emit code for " + getIdentity());
    passes.run(*module);
  }
  return std::string(bytes);
}

} // namespace fusestep::cpu
