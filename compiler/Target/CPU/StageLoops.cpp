#include "compiler/Target/CPU/StageLoops.h"

#include "compiler/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep::cpu {
namespace {

/// `x`, if `op` is `max(c, abs(x))` for a constant from zero up, and `x` is no
/// signalling NaN; else null.
Value matchRaisedMagnitude(Operation *op) {
  auto choice = dyn_cast<arith::SelectOp>(op);
  auto test =
      choice ? choice.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!test || test.getPredicate() != arith::CmpFPredicate::OGT ||
      test.getLhs() != choice.getTrueValue() ||
      test.getRhs() != choice.getFalseValue())
    return {};
  auto size = test.getLhs().getDefiningOp<math::AbsFOp>();
  APFloat least(0.0F);
  if (!size || !matchPattern(test.getRhs(), m_ConstantFloat(&least)) ||
      least.isNegative() || least.isNaN())
    return {};
  Operation *source = size.getOperand().getDefiningOp();
  return isa<arith::MulFOp>(source) || source->hasAttr(likelyAttrName)
             ? size.getOperand()
             : Value();
}

class LoopEmitter {
public:
  LoopEmitter(Frame &frame, const Stage &stage, const Stretch &stretch)
      : frame(frame), stage(stage), stretch(stretch) {}

  void emit() {
    VectorBuilder native(b, isa, isa.lanes);
    const SmallVector<AccumulateOp> partials = findPartials();
    Values sums = llvm::map_to_vector(partials, [&](AccumulateOp partial) {
      return native.constant(b.getIdentity(partial.getKind()));
    });

    const Traffic::Widths widths = frame.traffic.getWidths(stages, stage);
    const unsigned width = widths.trip;
    // The main loop takes what is likely for granted.
    Value whole = b.roundDown(stretch.length, width);
    for (Operation *op : stage.loop)
      if (isLikely(op))
        whole = arith::SelectOp::create(b, holdsForAllBlocks(op->getOperand(0)),
                                        whole, b.index(0));
    sums = b.loop(b.index(0), whole, width, sums, [&](Value i, ValueRange in) {
      emitPrefetches(b.add(stretch.start, i), width);
      VectorBuilder vectors(b, isa, widths.part);
      if (stages.block == 0 && frame.traffic.isOnlyBFloat())
        vectors.assumeOnlyBFloat();
      return emitTrip(vectors, width, i, in);
    });
    const unsigned tail = std::max(isa.lanes, frame.traffic.getGranule());
    sums =
        b.loop(whole, stretch.length, tail, sums, [&](Value i, ValueRange in) {
          const Value mask = VectorBuilder(b, isa, tail)
                                 .maskFirst(b.subtract(stretch.length, i));
          VectorBuilder vectors(b, isa, tail, mask);
          return emitTrip(vectors, tail, i, in);
        });

    for (auto [partial, sum] : llvm::zip_equal(partials, sums))
      deliver(partial, sum);
  }

private:
  /// The totals that a loop combines in a register.
  [[nodiscard]] SmallVector<AccumulateOp> findPartials() const {
    SmallVector<AccumulateOp> partials;
    for (Operation *op : stage.loop)
      if (auto accumulate = dyn_cast<AccumulateOp>(op);
          accumulate && !stretch.vectors.contains(accumulate.getBuffer()))
        partials.push_back(accumulate);
    return partials;
  }

  [[nodiscard]] bool isLikely(Operation *op) const {
    return op->hasAttr(likelyAttrName) &&
           stages.spread.contains(op->getOperand(0));
  }

  Value holdsForAllBlocks(Value condition) {
    VectorBuilder all(b, isa, frame.tile.blocks);
    const Value lanes = frame.loadCarried(all, condition, b.index(0));
    if (frame.tile.blocks == 1)
      return lanes;
    return vector::ReductionOp::create(b, vector::CombiningKind::AND, lanes);
  }

  void deliver(AccumulateOp accumulate, Value partial) {
    Value result = b.finish(accumulate.getKind(), partial);
    const Value buffer = accumulate.getBuffer();
    const Type type = accumulate.getBufferOp().getStoredType();
    if (!type.isF32())
      result = arith::ExtFOp::create(b, type, result);
    addInto(stretch.shared.lookup_or(buffer, frame.bases[buffer]),
            frame.scalars, accumulate, result);
  }

  void addInto(Value address, VectorBuilder &vectors, AccumulateOp accumulate,
               Value next) {
    const Type type = accumulate.getBufferOp().getStoredType();
    vectors.store(
        b.combine(accumulate.getKind(), vectors.load(address, type), next),
        address, type);
  }

  void emitPrefetches(Value position, int64_t width) {
    // The loops take turns, so that memory is kept busy through all of them.
    const auto loops =
        llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
            stages.stages, [](const Stage &s) { return !s.loop.empty(); })));
    const Isa::Pace &pace = frame.traffic.getPace();
    size_t turn = 0;
    for (BufferOp buffer : frame.traffic.buffers) {
      if (buffer.getExtent() != Extent::Element ||
          buffer.getStoredBits() == 1 || loops[turn++ % loops.size()] != &stage)
        continue;
      const int64_t perLine = 8 * cacheLineBytes / buffer.getStoredBits();
      for (int64_t offset = 0; offset < width; offset += perLine) {
        const Value ahead = b.add(position, b.index(pace.ahead + offset));
        LLVM::Prefetch::create(b,
                               frame.scalars.address(frame.bases[buffer],
                                                     buffer.getStoredType(),
                                                     ahead),
                               /*rw=*/0, /*hint=*/4 - pace.level, /*cache=*/1);
      }
    }
  }

  /// One trip of a stage's loop over `width` items at `offset` within the
  /// stretch, in parts as wide as `vectors`. Returns its new partials.
  Values emitTrip(VectorBuilder &vectors, unsigned width, Value offset,
                  ValueRange sums) {
    const unsigned lanes = vectors.getLanes();
    VectorBuilder whole(b, isa, width);
    Locals codes;
    for (Operation *op : stage.loop)
      if (lanes < width && readsCodes(op) &&
          (llvm::isa<LoadOp>(op) || codes.contains(op->getOperand(0))))
        codes.try_emplace(op->getResult(0),
                          frame.emitOp(op, whole, b.add(stretch.start, offset),
                                       [&](Value x) { return codes.at(x); }));

    auto reducers = llvm::map_to_vector(stage.reductions, [&](ReduceOp op) {
      return Tile::Reducer(frame.tile, op.getKind(), frame.blockPartials[op],
                           offset, width);
    });
    Values results(sums);
    for (unsigned first = 0; first < width; first += lanes) {
      const Value at = first == 0 ? offset : b.add(offset, b.index(first));
      Locals local;
      for (Operation *op : stage.loop)
        if (op->getNumResults() == 1 && codes.contains(op->getResult(0)))
          local[op->getResult(0)] =
              whole.slice(codes[op->getResult(0)], first, lanes);
      emitPart(vectors, at, local);
      const auto getRegisters = [&](auto op) {
        return vectors.split(
            vectors.orElse(frame.fetch(vectors, op.getInput(), at, local),
                           b.getIdentity(op.getKind())));
      };
      for (auto [reduce, reducer] : llvm::zip_equal(stage.reductions, reducers))
        for (const Value next : getRegisters(reduce))
          reducer.take(next);
      for (auto [partial, sum] : llvm::zip_equal(findPartials(), results))
        sum = combineAll(partial.getKind(), sum, getRegisters(partial));
    }
    return results;
  }

  Value combineAll(Reduction kind, Value partial, Values registers) {
    // Adding the registers up first keeps the chain between trips short.
    for (; kind == Reduction::Sum && registers.size() > 1; registers.pop_back())
      registers.front() = b.combine(kind, registers.front(), registers.back());
    for (const Value next : registers)
      partial = b.combine(kind, partial, next);
    return partial;
  }

  /// Adds the loop's values to `local`, which may hold some already.
  void emitPart(VectorBuilder &vectors, Value offset, Locals &local) {
    const Value position = b.add(stretch.start, offset);
    const auto get = [&](Value x) {
      return frame.fetch(vectors, x, offset, local);
    };
    for (Operation *op : stage.loop) {
      Value result;
      if (op->getNumResults() == 1 && local.contains(op->getResult(0)))
        result = get(op->getResult(0));
      else if (touchesLine(op))
        result = emitLineAccess(op, vectors, offset, get);
      else if (isLikely(op) && !vectors.isMasked())
        result = get(op->getOperand(1));
      else if (const Value x = matchRaisedMagnitude(op);
               x && isa.permutesBytes && local.contains(x))
        result = vectors.raiseMagnitude(get(x), get(op->getOperand(2)));
      else
        result = frame.emitOp(op, vectors, position, get);
      if (!result)
        continue;
      local[op->getResult(0)] = result;
      if (stages.carried.contains(op->getResult(0)))
        frame.storeCarried(vectors, op->getResult(0), result, offset);
    }
  }

  [[nodiscard]] bool touchesLine(Operation *op) const {
    auto load = dyn_cast<LoadOp>(op);
    return llvm::isa<AccumulateOp>(op) ||
           (load && (stretch.vectors.contains(load.getBuffer()) ||
                     stretch.shared.contains(load.getBuffer())));
  }

  /// Does nothing where the whole stretch shares the buffer's value.
  Value emitLineAccess(Operation *op, VectorBuilder &vectors, Value offset,
                       function_ref<Value(Value)> get) {
    const Value base = stretch.vectors.lookup(op->getOperands().back());
    if (!base)
      return {};
    const Type f32 = b.getF32Type();
    const Value address = vectors.address(base, f32, offset);
    auto accumulate = dyn_cast<AccumulateOp>(op);
    if (!accumulate)
      return vectors.load(address, f32);
    const Value next = get(accumulate.getInput());
    if (!stretch.tiled) {
      addInto(address, vectors, accumulate, next);
      return {};
    }
    // A maximum or minimum must not start as NaN, nor a sum as -0.
    const Reduction kind = accumulate.getKind();
    vectors.store(b.combine(kind, vectors.constant(b.getIdentity(kind)), next),
                  address, f32);
    return {};
  }

  Frame &frame;
  const Stage &stage;
  const Stretch &stretch;
  LoopBuilder &b = frame.b;
  const Isa &isa = frame.isa;
  const Stages &stages = frame.stages;
};

} // namespace

void emitLoops(Frame &frame, const Stage &stage, const Stretch &stretch) {
  LoopEmitter(frame, stage, stretch).emit();
}

} // namespace fusestep::cpu
