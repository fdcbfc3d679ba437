// The last stages of a compilation, for the command, the JIT and bundles alike.

#ifndef FUSESTEP_COMPILER_DRIVER_EMIT_H
#define FUSESTEP_COMPILER_DRIVER_EMIT_H

#include "compiler/Driver/Pipeline.h"

namespace fusestep {

/// A CPU or a GPU.
class Target {
public:
  static llvm::Expected<Target> create(bool forGpu, llvm::StringRef arch);

  /// All of it that shapes code, which for a GPU includes NVRTC.
  llvm::Expected<std::string> getIdentity() const;

  /// `stage` is a value of --emit.
  llvm::Expected<std::string> emit(Compilation &compilation,
                                   llvm::StringRef stage);
  /// An object file, or what a GPU's driver loads.
  llvm::Expected<std::string> emitLoadable(Compilation &compilation);

private:
  std::string arch;
  /// Nothing for a GPU.
  std::optional<cpu::Machine> machine;
};

/// Compiles `spec` as far as the settings ask; see fusestep_compile.
llvm::Expected<std::string> emit(const Spec &spec,
                                 llvm::ArrayRef<llvm::StringRef> settings);

/// The shipped rules, one a line, each with its title.
llvm::Expected<std::string> listRules();

} // namespace fusestep

#endif // FUSESTEP_COMPILER_DRIVER_EMIT_H
