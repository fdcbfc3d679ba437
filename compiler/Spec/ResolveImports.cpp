#include "compiler/Passes.h"
#include "compiler/Spec/Library.h"
#include "compiler/Spec/Sources.h"
#include "support/Suggest.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace fusestep {

#define GEN_PASS_DEF_RESOLVEIMPORTSPASS
#include "compiler/Passes.h.inc"

namespace {

StringRef getFileName(Operation *op) {
  auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return loc ? loc.getFilename().getValue() : "";
}

/// The same for all the paths that lead to one file. A copy of a shipped file
/// counts as that file, so that a spec can be run from the library's own
/// folder.
std::string identify(StringRef name) {
  if (const auto source = reopenSource(name))
    for (const LibraryFile &file : getLibrary())
      if (source->getBuffer() == StringRef(file.text))
        return std::string(file.path);
  SmallString<128> real;
  return llvm::sys::fs::real_path(name, real) ? name.str() : std::string(real);
}

std::unique_ptr<llvm::MemoryBuffer> open(optim::ImportOp import) {
  SmallString<128> path;
  if (llvm::sys::path::is_relative(import.getPath())) {
    if (getFileName(import) == namelessSource)
      return openShipped(import.getPath());
    path = llvm::sys::path::parent_path(getFileName(import));
  }
  llvm::sys::path::append(path, import.getPath());
  if (auto beside = openSource(path))
    return std::move(*beside);
  return openShipped(import.getPath());
}

/// A spec's own names come before those of shipped formats that it has not
/// asked for, so that a new format breaks no spec. The plain types are fixed.
bool isShadowed(optim::ImportOp import, ModuleOp module) {
  const StringRef name = llvm::sys::path::stem(import.getPath());
  return isa<UnknownLoc>(import.getLoc()) &&
         import.getPath().contains("/formats/") &&
         !llvm::is_contained({"f32", "bf16", "f16"}, name) &&
         module.lookupSymbol(name);
}

LogicalResult resolveImports(ModuleOp module) {
  llvm::StringSet<> seen;
  for (optim::ImportOp import : module.getOps<optim::ImportOp>())
    seen.insert(identify(getFileName(import)));
  while (!module.getOps<optim::ImportOp>().empty()) {
    optim::ImportOp import = *module.getOps<optim::ImportOp>().begin();
    const std::unique_ptr<llvm::MemoryBuffer> source = open(import);
    if (!source)
      return import.emitError("cannot find ")
             << import.getPathAttr()
             << " beside this file or in the shipped library"
             << suggest(import.getPath(), getLibrary(), &LibraryFile::path);
    if (!isShadowed(import, module) &&
        seen.insert(identify(source->getBufferIdentifier())).second) {
      OwningOpRef<ModuleOp> file = parseSource(*source, *module.getContext());
      if (!file)
        return failure();
      for (Operation &op : llvm::make_early_inc_range(*file->getBody()))
        if (isa<optim::FuncOp, optim::FormatOp, optim::ImportOp>(op))
          op.moveBefore(import);
        else if (!isa<optim::RuleOp>(op))
          return op.emitOpError("is not allowed in a spec");
    }
    import.erase();
  }
  return success();
}

struct ResolveImportsPass : impl::ResolveImportsPassBase<ResolveImportsPass> {
  void runOnOperation() override {
    if (failed(resolveImports(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep
