// LLVM's back end for one CPU.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_MACHINE_H
#define FUSESTEP_COMPILER_TARGET_CPU_MACHINE_H

#include "compiler/Target/CPU/Isa.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

namespace fusestep::cpu {

enum class Output : uint8_t { LlvmIr, Assembly, Object };

class Machine {
public:
  /// `arch` is "native", "avx512", "avx2", "neon", or LLVM's name for an
  /// x86-64 or AArch64 processor.
  static llvm::Expected<Machine> create(llvm::StringRef arch);

  [[nodiscard]] const Isa &getIsa() const;

  /// The triple, processor and features: all of the machine that shapes code.
  [[nodiscard]] std::string getIdentity() const;

  /// Optimizes and compiles a module in the LLVM dialect.
  llvm::Expected<std::string> emit(mlir::ModuleOp kernels, Output output);

private:
  explicit Machine(llvm::TargetMachine *target) : target(target) {}

  void optimize(llvm::Module &module);

  std::unique_ptr<llvm::TargetMachine> target;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_MACHINE_H
