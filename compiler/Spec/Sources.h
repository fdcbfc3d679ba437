// Finds and parses spec files, on disk or in the shipped library.

#ifndef FUSESTEP_COMPILER_SPEC_SOURCES_H
#define FUSESTEP_COMPILER_SPEC_SOURCES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/MemoryBuffer.h"

namespace fusestep {

/// Stands for the file of a spec that was given as text.
constexpr llvm::StringLiteral namelessSource = "<spec>";

/// The names of the shipped rules.
llvm::SmallVector<llvm::StringRef> getShippedRules();

/// The shipped file at `path`, or null.
std::unique_ptr<llvm::MemoryBuffer> openShipped(const llvm::Twine &path);

/// Opens a file under a name that diagnostics gave it.
llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>>
openSource(llvm::StringRef name);

/// Likewise, for one that has been read. Null if it cannot be read again: a
/// pipe would wait for another writer.
std::unique_ptr<llvm::MemoryBuffer> reopenSource(llvm::StringRef name);

/// Parses and verifies one file. Null after reporting an error.
mlir::OwningOpRef<mlir::ModuleOp> parseSource(const llvm::MemoryBuffer &source,
                                              mlir::MLIRContext &context);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_SPEC_SOURCES_H
