#include "compiler/Target/CPU/Traffic.h"

#include "dialect/IR/Extents.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {
namespace {

SmallVector<BufferOp> findVarying(PhaseOp phase) {
  return llvm::filter_to_vector(
      phase.getParentOp().getOps<BufferOp>(), [&](BufferOp buffer) {
        return !isUniform(buffer.getExtent()) &&
               llvm::any_of(buffer->getUsers(), [&](Operation *user) {
                 return user->getParentOp() == phase;
               });
      });
}

template <typename Access> bool accessesCodes(Operation *op) {
  auto access = dyn_cast<Access>(op);
  const unsigned bits = access ? access.getBufferOp().getStoredBits() : 0;
  return bits == 4 || bits == 8;
}

} // namespace

bool readsCodes(Operation *op) {
  auto lookup = dyn_cast<LookupOp>(op);
  return accessesCodes<LoadOp>(lookup ? lookup.getIndex().getDefiningOp() : op);
}

Traffic::Traffic(PhaseOp phase, const Isa &isa)
    : buffers(findVarying(phase)), isa(isa),
      stores(!phase.getOps<StoreOp>().empty()) {}

unsigned Traffic::getGranule() const {
  unsigned granule = 1;
  for (BufferOp buffer : buffers)
    granule = std::max(granule, 8 / buffer.getStoredBits());
  return granule;
}

bool Traffic::isOnlyBFloat() const {
  return llvm::all_of(buffers,
                      [](BufferOp x) { return x.getStoredType().isBF16(); });
}

const Isa::Pace &Traffic::getPace() const {
  const auto isPlain = [](BufferOp buffer) {
    return buffer.getExtent() == Extent::Element &&
           buffer.getStoredType().isF32();
  };
  return stores && llvm::all_of(buffers, isPlain) ? isa.plain : isa.busy;
}

/// Four registers of codes are read or written as one. AVX-512 has registers
/// for eight of encoding's long chains at a time. It updates one at a time, so
/// that divisions and stores do not come in bursts.
Traffic::Widths Traffic::getWidths(const Stages &stages,
                                   const Stage &stage) const {
  const unsigned usual = isa.lanes * getPace().interleave;
  if (stages.block == 0)
    return {usual, usual};
  const unsigned four = 4 * isa.lanes;
  const bool wide = isa.family == Isa::Family::Avx512;
  if (llvm::none_of(stage.loop, accessesCodes<StoreOp>))
    return {four, wide ? isa.lanes : usual};
  // A loop that also reduces, as with split master weights, is the update.
  const unsigned width = wide && stage.reductions.empty() ? 2 * four : four;
  return {width, width};
}

} // namespace fusestep::cpu
