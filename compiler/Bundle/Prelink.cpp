// JITLink does the linking, for addresses at which nothing is ever mapped.

#include "compiler/Bundle/Prelink.h"

#include "llvm/ExecutionEngine/JITLink/JITLink.h"

using namespace llvm;
using namespace llvm::jitlink;

namespace fusestep {
namespace {

// Too far from zero and from each other for 32 bits, so that JITLink relaxes no
// reference into one that depends on them, and every import keeps its slot.
constexpr orc::ExecutorAddr imageBase(uint64_t{1} << 40);
constexpr orc::ExecutorAddr importBase(uint64_t{1} << 44);

/// A section is one block, unless JITLink made it of slots or of stubs, each of
/// which leads to one name.
std::pair<StringRef, StringRef> getKey(const Block &block) {
  const StringRef section = block.getSection().getName();
  if (!section.starts_with("$__"))
    return {section, ""};
  const Symbol &target = block.edges().begin()->getTarget();
  return {section, target.hasName() ? *target.getName()
                                    : getKey(target.getBlock()).second};
}

/// Lays all sections out in one string.
class FlatMemory final : public JITLinkMemoryManager {
public:
  explicit FlatMemory(std::string &bytes) : bytes(bytes) {}

  void allocate(const JITLinkDylib * /*library*/, LinkGraph &graph,
                OnAllocatedFunction done) override {
    // The graph's own order is that of pointers, which no two runs share.
    auto blocks = to_vector(graph.blocks());
    sort(blocks, [](Block *a, Block *b) { return getKey(*a) < getKey(*b); });
    orc::ExecutorAddr end = imageBase;
    for (Block *block : blocks) {
      if (block->isZeroFill() || (block->getSection().getMemProt() &
                                  orc::MemProt::Write) != orc::MemProt::None)
        return done(createStringError("a kernel has writable data"));
      block->setAddress(alignToBlock(end, *block));
      end = block->getRange().End;
    }
    bytes.resize(end - imageBase);
    for (Block *block : blocks) {
      char *place = &bytes[block->getAddress() - imageBase];
      copy(block->getContent(), place);
      block->setMutableContent({place, block->getSize()});
    }
    done(std::make_unique<Allocation>());
  }

  void deallocate(std::vector<FinalizedAlloc> /*allocations*/,
                  OnDeallocatedFunction done) override {
    done(Error::success());
  }

private:
  struct Allocation final : InFlightAlloc {
    void abandon(OnAbandonedFunction done) override { done(Error::success()); }
    void finalize(OnFinalizedFunction done) override { done(FinalizedAlloc()); }
  };

  std::string &bytes;
};

/// Records all that the loader must know, and refuses what it could not do.
Error describe(LinkGraph &graph, Prelinked &image) {
  for (const Symbol *symbol : graph.defined_symbols())
    if (symbol->hasName())
      image.symbols[*symbol->getName()] = symbol->getAddress() - imageBase;
  for (Block *block : graph.blocks())
    for (const Edge &edge : block->edges()) {
      const StringRef kind = graph.getEdgeKindName(edge.getKind());
      const Symbol &target = edge.getTarget();
      if (target.isExternal() && kind == "Pointer64" && edge.getAddend() == 0)
        image.imports[block->getFixupAddress(edge) - imageBase] =
            *target.getName();
      else if (!target.isDefined() || kind.starts_with("Pointer"))
        return createStringError("a kernel needs the relocation " + kind +
                                 ", which a bundle cannot hold");
    }
  return Error::success();
}

class Context final : public JITLinkContext {
public:
  Context(Prelinked &image, std::string &failure)
      : JITLinkContext(nullptr), memory(image.bytes), image(image),
        failure(failure) {}

  JITLinkMemoryManager &getMemoryManager() override { return memory; }

  Error modifyPassConfig(LinkGraph & /*graph*/,
                         PassConfiguration &passes) override {
    passes.PostFixupPasses.emplace_back(
        [this](LinkGraph &graph) { return describe(graph, image); });
    return Error::success();
  }

  void lookup(const LookupMap &names,
              std::unique_ptr<JITLinkAsyncLookupContinuation> next) override {
    AsyncLookupResult found;
    for (const auto &[name, flags] : names)
      found[name] = {importBase, JITSymbolFlags::Exported};
    next->run(std::move(found));
  }

  Error notifyResolved(LinkGraph & /*graph*/) override {
    return Error::success();
  }
  void
  notifyFinalized(JITLinkMemoryManager::FinalizedAlloc /*memory*/) override {}
  void notifyFailed(Error error) override {
    failure = toString(std::move(error));
  }

private:
  FlatMemory memory;
  Prelinked &image;
  std::string &failure;
};

} // namespace

Expected<Prelinked> prelink(StringRef object) {
  Expected<std::unique_ptr<LinkGraph>> graph = createLinkGraphFromObject(
      {object, "kernels"}, std::make_shared<orc::SymbolStringPool>());
  if (!graph)
    return graph.takeError();
  Prelinked image;
  std::string failure;
  // Every callback answers at once, so this returns when all is done.
  link(std::move(*graph), std::make_unique<Context>(image, failure));
  if (!failure.empty())
    return createStringError(failure);
  return image;
}

} // namespace fusestep
