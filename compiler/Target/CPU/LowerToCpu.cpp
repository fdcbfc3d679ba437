// Each phase becomes `i32 kernel(ptr buffers, i64 count)`, the fusestep_kernel
// of the runtime's ABI.

#include "compiler/Passes.h"
#include "compiler/Target/CPU/Grid.h"
#include "compiler/Target/CPU/Stages.h"
#include "compiler/Target/CPU/Tabulate.h"
#include "compiler/Target/CPU/Tile.h"
#include "compiler/Target/CPU/Traffic.h"
#include "dialect/IR/Extents.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "compiler/Passes.h.inc"

namespace cpu {
namespace {

constexpr int64_t cacheLineBytes = 64;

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

class KernelEmitter {
public:
  KernelEmitter(PhaseOp phase, const Isa &isa)
      : phase(phase), plan(phase.getParentOp()), isa(isa), stages(phase),
        traffic(phase, isa), b(phase.getLoc(), plan), scalars(b, isa, 1),
        tile(b, isa, stages.block) {}

  void emit() {
    auto kernel = func::FuncOp::create(
        b, phase.getKernelName(),
        b.getFunctionType({pointer, b.getI64Type()}, b.getI32Type()));
    b.setInsertionPointToStart(kernel.addEntryBlock());
    int64_t position = 0;
    const auto readAddress = [&]() -> Value {
      return LLVM::LoadOp::create(
          b, pointer,
          scalars.address(kernel.getArgument(0), pointer, b.index(position++)));
    };
    for (BufferOp buffer : plan.getOps<BufferOp>())
      bases[buffer] = readAddress();
    // With the gap, their items do not all compete for one set of the cache.
    for (const Value value : stages.carried)
      bases[value] =
          allocate(getCarriedType(value), tile.items + cacheLineBytes);
    for (const Value value : stages.spread)
      bases[value] = allocate(getCarriedType(value), tile.blocks);
    for (ReduceOp reduce : phase.getOps<ReduceOp>())
      blockPartials[reduce] =
          allocate(b.getF32Type(), int64_t{tile.blocks} * isa.lanes);

    status = arith::ConstantIntOp::create(b, 0, 32);
    for (Operation *op : stages.uniform)
      emitScalar(op);
    if (!stages.stages.empty()) {
      place = readAddress();
      emitItems(kernel.getArgument(1));
    }
    func::ReturnOp::create(b, status);
  }

private:
  /// Items that one pass through the stages covers.
  struct Stretch {
    Stretch(Value start, Value length) : start(start), length(length) {}

    /// From the start of the call.
    Value start;
    Value length;
    /// The buffers of rows and columns that are vectors here, each at `start`.
    DenseMap<Value, Value> vectors;
    /// Those of which it needs only one value, each at that value.
    DenseMap<Value, Value> shared;
    /// The vectors are tiles, which take values where totals combine them.
    bool tiled = false;
  };

  Value allocate(Type type, int64_t count) {
    return LLVM::AllocaOp::create(b, pointer, type, b.index(count),
                                  cacheLineBytes);
  }

  /// A member of the call's fusestep_place.
  Value readPlace(int64_t member) {
    const Type i64 = b.getI64Type();
    return LLVM::LoadOp::create(b, i64,
                                scalars.address(place, i64, b.index(member)));
  }

  /// Truths are carried as i32, which any vector unit can store.
  Type getCarriedType(Value value) {
    return value.getType().isInteger(1) ? b.getI32Type() : value.getType();
  }

  SmallVector<Grid::Line> findLines() {
    SmallVector<Grid::Line> lines;
    for (BufferOp buffer : traffic.buffers) {
      const Extent extent = getGridExtent(phase, buffer);
      if (extent != Extent::Row && extent != Extent::Column)
        continue;
      Grid::Line line = {buffer, extent == Extent::Row, bases[buffer],
                         allocate(b.getF32Type(), tile.items + Grid::slack)};
      for (AccumulateOp accumulate : phase.getOps<AccumulateOp>())
        if (accumulate.getBufferOp() == buffer) {
          line.isTotal = true;
          line.kind = accumulate.getKind();
        }
      lines.push_back(line);
    }
    return lines;
  }

  void emitItems(Value count) {
    if (!phase.getOps<PositionOp>().empty())
      firstItem = readPlace(0);
    const auto forEachTile = [&](function_ref<void(Value, Value)> body) {
      b.loop(b.index(0), count, tile.items, [&](Value start) {
        const Value left = b.subtract(count, start);
        body(start, arith::MinSIOp::create(b, left, b.index(tile.items)));
      });
    };
    SmallVector<Grid::Line> lines = findLines();
    if (lines.empty()) {
      if (stages.block == 0)
        emitStages({b.index(0), count});
      else
        forEachTile(
            [&](Value start, Value length) { emitStages({start, length}); });
      return;
    }

    const Values members = {readPlace(0), readPlace(1), readPlace(2)};
    Grid grid(b, isa, members[0], members[1], members[2]);
    grid.lines = std::move(lines);
    const auto byTiles = [&] {
      forEachTile([&](Value start, Value length) {
        Stretch stretch(start, length);
        stretch.tiled = true;
        for (const Grid::Line &line : grid.lines)
          stretch.vectors[line.buffer] = line.tile;
        grid.spread(start, length);
        emitStages(stretch);
        grid.collect(start, length);
      });
    };
    const auto byRows = [&] {
      grid.forEachRun(b.index(0), count, [&](const Grid::Run &run) {
        Stretch stretch = {run.offset, run.length};
        for (const Grid::Line &line : grid.lines)
          (line.perRow ? stretch.shared : stretch.vectors)[line.buffer] =
              grid.locate(line, run);
        emitStages(stretch);
      });
    };
    if (stages.block != 0)
      byTiles();
    else
      b.branch(grid.hasLongRows(traffic.getGranule()), byRows, byTiles);
  }

  void emitStages(const Stretch &stretch) {
    for (LoadOp load : phase.getOps<LoadOp>())
      if (const Value address = stretch.shared.lookup(load.getBuffer()))
        values.map(load.getValue(), scalars.load(address, b.getF32Type()));
    if (stages.block == 0) {
      emitLoops(stages.stages.front(), stretch);
      return;
    }
    VectorBuilder blocks = tile.getBuilder(stretch.length);
    const Value first = tile.findBlock(stretch.start);
    const auto get = [&](Value value) {
      return blocks.broadcast(values.lookup(value));
    };
    const auto define = [&](Value value, Value lanes) {
      values.map(value, lanes);
      if (!stages.spread.contains(value))
        return;
      // Blocks past the end must not keep a loop from what is likely.
      if (value.getType().isInteger(1))
        lanes = blocks.orElse(lanes, b.getBoolAttr(true));
      VectorBuilder all(b, isa, tile.blocks);
      storeCarried(all, value, lanes, b.index(0));
    };
    for (const Stage &stage : stages.stages) {
      for (Operation *op : stage.once)
        if (const Value result = emitOp(op, blocks, first, get))
          define(op->getResult(0), result);
      for (ReduceOp reduce : stage.reductions)
        tile.startReduction(reduce.getKind(), blockPartials[reduce]);
      if (!stage.loop.empty() || !stage.reductions.empty())
        emitLoops(stage, stretch);
      for (ReduceOp reduce : stage.reductions)
        define(reduce,
               tile.finishReduction(reduce.getKind(), blockPartials[reduce]));
    }
  }

  /// The totals that a loop combines in a register.
  static SmallVector<AccumulateOp> findPartials(const Stage &stage,
                                                const Stretch &stretch) {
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
    VectorBuilder all(b, isa, tile.blocks);
    const Value lanes = loadCarried(all, condition, b.index(0));
    if (tile.blocks == 1)
      return lanes;
    return vector::ReductionOp::create(b, vector::CombiningKind::AND, lanes);
  }

  /// Runs a stage over a stretch: interleaved registers while they are full,
  /// and then one masked register at a time.
  void emitLoops(const Stage &stage, const Stretch &stretch) {
    VectorBuilder native(b, isa, isa.lanes);
    const SmallVector<AccumulateOp> partials = findPartials(stage, stretch);
    Values sums = llvm::map_to_vector(partials, [&](AccumulateOp partial) {
      return native.constant(b.getIdentity(partial.getKind()));
    });

    const Traffic::Widths widths = traffic.getWidths(stages, stage);
    const unsigned width = widths.trip;
    // The main loop takes what is likely for granted.
    Value whole = b.roundDown(stretch.length, width);
    for (Operation *op : stage.loop)
      if (isLikely(op))
        whole = arith::SelectOp::create(b, holdsForAllBlocks(op->getOperand(0)),
                                        whole, b.index(0));
    sums = b.loop(b.index(0), whole, width, sums, [&](Value i, ValueRange in) {
      emitPrefetches(stage, b.add(stretch.start, i), width);
      VectorBuilder vectors(b, isa, widths.part);
      if (stages.block == 0 && traffic.isOnlyBFloat())
        vectors.assumeOnlyBFloat();
      return emitTrip(stage, stretch, vectors, width, i, in);
    });
    const unsigned tail = std::max(isa.lanes, traffic.getGranule());
    sums =
        b.loop(whole, stretch.length, tail, sums, [&](Value i, ValueRange in) {
          const Value mask = VectorBuilder(b, isa, tail)
                                 .maskFirst(b.subtract(stretch.length, i));
          VectorBuilder vectors(b, isa, tail, mask);
          return emitTrip(stage, stretch, vectors, tail, i, in);
        });

    for (auto [partial, sum] : llvm::zip_equal(partials, sums))
      deliver(partial, sum, stretch);
  }

  void deliver(AccumulateOp accumulate, Value partial, const Stretch &stretch) {
    Value result = b.finish(accumulate.getKind(), partial);
    const Value buffer = accumulate.getBuffer();
    const Type type = accumulate.getBufferOp().getStoredType();
    if (!type.isF32())
      result = arith::ExtFOp::create(b, type, result);
    addInto(stretch.shared.lookup_or(buffer, bases[buffer]), scalars,
            accumulate, result);
  }

  void addInto(Value address, VectorBuilder &vectors, AccumulateOp accumulate,
               Value next) {
    const Type type = accumulate.getBufferOp().getStoredType();
    vectors.store(
        b.combine(accumulate.getKind(), vectors.load(address, type), next),
        address, type);
  }

  void emitPrefetches(const Stage &stage, Value position, int64_t width) {
    // The loops take turns, so that memory is kept busy through all of them.
    const auto loops =
        llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
            stages.stages, [](const Stage &s) { return !s.loop.empty(); })));
    const Isa::Pace &pace = traffic.getPace();
    size_t turn = 0;
    for (BufferOp buffer : traffic.buffers) {
      if (buffer.getExtent() != Extent::Element ||
          buffer.getStoredBits() == 1 || loops[turn++ % loops.size()] != &stage)
        continue;
      const int64_t perLine = 8 * cacheLineBytes / buffer.getStoredBits();
      for (int64_t offset = 0; offset < width; offset += perLine) {
        const Value ahead = b.add(position, b.index(pace.ahead + offset));
        LLVM::Prefetch::create(
            b, scalars.address(bases[buffer], buffer.getStoredType(), ahead),
            /*rw=*/0, /*hint=*/4 - pace.level, /*cache=*/1);
      }
    }
  }

  /// One trip of a stage's loop over `width` items at `offset` within the
  /// stretch, in parts as wide as `vectors`. Returns its new partials.
  Values emitTrip(const Stage &stage, const Stretch &stretch,
                  VectorBuilder &vectors, unsigned width, Value offset,
                  ValueRange sums) {
    const unsigned lanes = vectors.getLanes();
    VectorBuilder whole(b, isa, width);
    DenseMap<Value, Value> codes;
    for (Operation *op : stage.loop)
      if (lanes < width && readsCodes(op) &&
          (llvm::isa<LoadOp>(op) || codes.contains(op->getOperand(0))))
        codes.try_emplace(op->getResult(0),
                          emitOp(op, whole, b.add(stretch.start, offset),
                                 [&](Value x) { return codes.at(x); }));

    auto reducers = llvm::map_to_vector(stage.reductions, [&](ReduceOp op) {
      return Tile::Reducer(tile, op.getKind(), blockPartials[op], offset,
                           width);
    });
    Values results(sums);
    for (unsigned first = 0; first < width; first += lanes) {
      const Value at = first == 0 ? offset : b.add(offset, b.index(first));
      DenseMap<Value, Value> local;
      for (Operation *op : stage.loop)
        if (op->getNumResults() == 1 && codes.contains(op->getResult(0)))
          local[op->getResult(0)] =
              whole.slice(codes[op->getResult(0)], first, lanes);
      emitPart(stage, stretch, vectors, at, local);
      const auto getRegisters = [&](auto op) {
        return vectors.split(
            vectors.orElse(fetch(vectors, op.getInput(), at, local),
                           b.getIdentity(op.getKind())));
      };
      for (auto [reduce, reducer] : llvm::zip_equal(stage.reductions, reducers))
        for (const Value next : getRegisters(reduce))
          reducer.take(next);
      for (auto [partial, sum] :
           llvm::zip_equal(findPartials(stage, stretch), results))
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
  void emitPart(const Stage &stage, const Stretch &stretch,
                VectorBuilder &vectors, Value offset,
                DenseMap<Value, Value> &local) {
    const Value position = b.add(stretch.start, offset);
    const auto get = [&](Value x) { return fetch(vectors, x, offset, local); };
    for (Operation *op : stage.loop) {
      Value result;
      if (op->getNumResults() == 1 && local.contains(op->getResult(0)))
        result = get(op->getResult(0));
      else if (touchesLine(op, stretch))
        result = emitLineAccess(op, stretch, vectors, offset, get);
      else if (isLikely(op) && !vectors.isMasked())
        result = get(op->getOperand(1));
      else if (const Value x = matchRaisedMagnitude(op);
               x && isa.permutesBytes && local.contains(x))
        result = vectors.raiseMagnitude(get(x), get(op->getOperand(2)));
      else
        result = emitOp(op, vectors, position, get);
      if (!result)
        continue;
      local[op->getResult(0)] = result;
      if (stages.carried.contains(op->getResult(0)))
        storeCarried(vectors, op->getResult(0), result, offset);
    }
  }

  /// A value's lanes at `offset`, which are brought into `local` if need be.
  Value fetch(VectorBuilder &vectors, Value value, Value offset,
              DenseMap<Value, Value> &local) {
    Value &lanes = local[value];
    if (lanes)
      return lanes;
    if (stages.carried.contains(value))
      lanes = loadCarried(vectors, value, offset);
    else if (stages.spread.contains(value))
      lanes = restoreType(vectors, value,
                          tile.spread(bases[value], getCarriedType(value),
                                      offset, vectors.getLanes()));
    else
      lanes = vectors.broadcast(values.lookup(value));
    return lanes;
  }

  static bool touchesLine(Operation *op, const Stretch &stretch) {
    auto load = dyn_cast<LoadOp>(op);
    return llvm::isa<AccumulateOp>(op) ||
           (load && (stretch.vectors.contains(load.getBuffer()) ||
                     stretch.shared.contains(load.getBuffer())));
  }

  /// Does nothing where the whole stretch shares the buffer's value.
  Value emitLineAccess(Operation *op, const Stretch &stretch,
                       VectorBuilder &vectors, Value offset,
                       function_ref<Value(Value)> get) {
    const Value base = stretch.vectors.lookup(op->getOperands().back());
    if (!base)
      return {};
    const Type f32 = b.getF32Type();
    const Value address = vectors.address(base, f32, offset);
    auto accumulate = dyn_cast<AccumulateOp>(op);
    if (!accumulate)
      return vectors.load(address, f32);
    if (stretch.tiled)
      vectors.store(get(accumulate.getInput()), address, f32);
    else
      addInto(address, vectors, accumulate, get(accumulate.getInput()));
    return {};
  }

  Value loadCarried(VectorBuilder &vectors, Value value, Value offset) {
    const Type type = getCarriedType(value);
    return restoreType(
        vectors, value,
        vectors.load(vectors.address(bases[value], type, offset), type));
  }

  Value restoreType(VectorBuilder &vectors, Value value, Value carried) {
    if (getCarriedType(value) == value.getType())
      return carried;
    return arith::TruncIOp::create(b, vectors.widen(value.getType()), carried);
  }

  void storeCarried(VectorBuilder &vectors, Value value, Value lanes,
                    Value offset) {
    const Type type = getCarriedType(value);
    if (type != value.getType())
      lanes = arith::ExtSIOp::create(b, vectors.widen(type), lanes);
    vectors.store(lanes, vectors.address(bases[value], type, offset), type);
  }

  /// Emits an operation that runs once for the call.
  void emitScalar(Operation *op) {
    if (auto requirement = dyn_cast<cf::AssertOp>(op)) {
      const Value failed = arith::ConstantIntOp::create(b, ++requirements, 32);
      status = arith::SelectOp::create(b, values.lookup(requirement.getArg()),
                                       status, failed);
    } else if (const Value result = emitOp(op, scalars, {}, [&](Value v) {
                 return values.lookup(v);
               })) {
      values.map(op->getResult(0), result);
    }
  }

  /// Emits `op` at the width of `vectors`, and returns its result, if any.
  /// `position` is null where the buffer is addressed by slot.
  Value emitOp(Operation *op, VectorBuilder &vectors, Value position,
               function_ref<Value(Value)> get) {
    b.setLoc(op->getLoc());
    const auto locate = [&](auto access) {
      const Type stored = access.getBufferOp().getStoredType();
      const Value at =
          position ? position : b.index(static_cast<int64_t>(access.getSlot()));
      return std::pair(vectors.address(bases[access.getBuffer()], stored, at),
                       stored);
    };
    if (auto load = dyn_cast<LoadOp>(op)) {
      const auto [address, stored] = locate(load);
      return vectors.load(address, stored);
    }
    if (auto store = dyn_cast<StoreOp>(op)) {
      const auto [address, stored] = locate(store);
      vectors.store(get(store.getValue()), address, stored);
      return {};
    }
    if (llvm::isa<PositionOp>(op))
      return vectors.count(b.add(firstItem, position));
    if (auto lookup = dyn_cast<LookupOp>(op))
      return vectors.lookup(get(lookup.getIndex()), lookup.getTable(),
                            lookup.getType());

    // All of arith and math applies lane by lane.
    IRMapping operands;
    for (const Value operand : op->getOperands())
      operands.map(operand, get(operand));
    Value result = b.clone(*op, operands)->getResult(0);
    result.setType(vectors.widen(result.getType()));
    return result;
  }

  PhaseOp phase;
  PlanOp plan;
  const Isa &isa;
  const Stages stages;
  const Traffic traffic;
  LoopBuilder b;
  const Type pointer = b.getType<LLVM::LLVMPointerType>();
  VectorBuilder scalars;
  Tile tile;
  /// The address of the call's fusestep_place, and its first member.
  Value place, firstItem;
  /// The address of each buffer and of each carried value.
  DenseMap<Value, Value> bases;
  /// The address of each reduction's partial results.
  DenseMap<Operation *, Value> blockPartials;
  /// The scalar for each uniform value, and the tile's for each of a block.
  IRMapping values;
  /// Zero, or the number of a requirement that failed.
  Value status;
  int64_t requirements = 0;
};

} // namespace
} // namespace cpu

namespace {

struct LowerToCpuPass : impl::LowerToCpuPassBase<LowerToCpuPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const cpu::Isa *target = cpu::findIsa(isa);
    if (!target) {
      emitError(module.getLoc(), "unknown instruction set '") << isa << "'";
      return signalPassFailure();
    }
    for (PlanOp plan : llvm::make_early_inc_range(module.getOps<PlanOp>())) {
      if (!llvm::all_of(*plan.getBody(), llvm::IsaPred<BufferOp, PhaseOp>)) {
        plan.emitError("run -optim-schedule first");
        return signalPassFailure();
      }
      for (PhaseOp phase : plan.getOps<PhaseOp>()) {
        if (!phase.hasKernel())
          continue;
        cpu::tabulateCodes(phase, *target);
        cpu::KernelEmitter(phase, *target).emit();
      }
      plan.erase();
    }
  }
};

} // namespace
} // namespace fusestep
