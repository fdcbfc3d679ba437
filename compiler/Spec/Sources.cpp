#include "compiler/Spec/Sources.h"

#include "compiler/Spec/Library.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace fusestep {
namespace {

/// Tells a shipped file from one on disk in a location.
constexpr StringLiteral shippedPrefix = "<fusestep>/";

} // namespace

SmallVector<StringRef> getShippedRules() {
  SmallVector<StringRef> names;
  for (const LibraryFile &file : getLibrary())
    if (StringRef name = file.path;
        !name.contains('/') && name.consume_back(".mlir"))
      names.push_back(name);
  return names;
}

std::unique_ptr<llvm::MemoryBuffer> openShipped(const Twine &path) {
  const std::string wanted = path.str();
  for (const LibraryFile &file : getLibrary())
    if (file.path == wanted)
      return llvm::MemoryBuffer::getMemBufferCopy(file.text,
                                                  shippedPrefix + wanted);
  return nullptr;
}

llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> openSource(StringRef name) {
  if (StringRef path = name; path.consume_front(shippedPrefix))
    if (auto shipped = openShipped(path))
      return shipped;
  return llvm::MemoryBuffer::getFile(name);
}

OwningOpRef<ModuleOp> parseSource(const llvm::MemoryBuffer &source,
                                  MLIRContext &context) {
  const StringRef name = source.getBufferIdentifier();
  StringRef text = source.getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (text.contains('\0')) {
    emitError(FileLineColLoc::get(&context, name, 1, 1),
              "expected text in UTF-8, found binary data or UTF-16");
    return nullptr;
  }
  return parseSourceString<ModuleOp>(text, &context, name);
}

} // namespace fusestep
