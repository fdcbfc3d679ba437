#include "compiler/Spec/Sources.h"

#include "compiler/Spec/Library.h"
#include "compiler/Spec/Screen.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"

#include <cstdio>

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
  // It may be a pipe without an end. A little more than the limit is enough to
  // refuse it.
  const auto close = [](FILE *file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(
      std::fopen(name.str().c_str(), "rbe"));
  std::string text(maxSourceBytes + 8, '\0');
  if (file)
    text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    return llvm::errnoAsErrorCode();
  return llvm::MemoryBuffer::getMemBufferCopy(text, name);
}

std::unique_ptr<llvm::MemoryBuffer> reopenSource(StringRef name) {
  if (!name.starts_with(shippedPrefix) && !llvm::sys::fs::is_regular_file(name))
    return nullptr;
  auto source = openSource(name);
  return source ? std::move(*source) : nullptr;
}

OwningOpRef<ModuleOp> parseSource(const llvm::MemoryBuffer &source,
                                  MLIRContext &context) {
  const StringRef name = source.getBufferIdentifier();
  StringRef text = source.getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (failed(screen(text, name, context)))
    return nullptr;
  return parseSourceString<ModuleOp>(text, &context, name);
}

} // namespace fusestep
