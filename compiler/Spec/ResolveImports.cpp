#include "compiler/Passes.h"
#include "compiler/Spec/Sources.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace fusestep {

#define GEN_PASS_DEF_RESOLVEIMPORTSPASS
#include "compiler/Passes.h.inc"

namespace {

std::unique_ptr<llvm::MemoryBuffer> open(optim::ImportOp import) {
  SmallString<128> path;
  if (auto loc = import.getLoc()->findInstanceOf<FileLineColLoc>();
      loc && llvm::sys::path::is_relative(import.getPath()))
    path = llvm::sys::path::parent_path(loc.getFilename());
  llvm::sys::path::append(path, import.getPath());
  if (auto beside = openSource(path))
    return std::move(*beside);
  return openShipped(import.getPath());
}

LogicalResult resolveImports(ModuleOp module) {
  // By content, since one file can be reached by many paths.
  llvm::StringSet<> seen;
  while (!module.getOps<optim::ImportOp>().empty()) {
    optim::ImportOp import = *module.getOps<optim::ImportOp>().begin();
    const std::unique_ptr<llvm::MemoryBuffer> source = open(import);
    if (!source)
      return import.emitError("cannot find ")
             << import.getPathAttr()
             << " beside this file or in the shipped library";
    if (seen.insert(source->getBuffer()).second) {
      OwningOpRef<ModuleOp> file = parseSource(*source, *module.getContext());
      if (!file)
        return failure();
      for (Operation &op : llvm::make_early_inc_range(*file->getBody()))
        if (!isa<optim::RuleOp>(op))
          op.moveBefore(import);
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
