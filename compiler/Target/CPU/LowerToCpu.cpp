// Each phase becomes `i32 kernel(ptr buffers, i64 count)`, the fusestep_kernel
// of the runtime's ABI.

#include "compiler/Passes.h"
#include "compiler/Target/CPU/Grid.h"
#include "compiler/Target/CPU/Stages.h"
#include "compiler/Target/CPU/VectorBuilder.h"
#include "dialect/IR/Extents.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "compiler/Passes.h.inc"

namespace cpu {
namespace {

constexpr int64_t cacheLineBytes = 64;
/// The items in a tile, where no block decides that.
constexpr int64_t tileItems = 512;

/// The buffers that a phase touches and that are not uniform.
SmallVector<BufferOp> findVarying(PhaseOp phase) {
  return llvm::filter_to_vector(
      phase.getParentOp().getOps<BufferOp>(), [&](BufferOp buffer) {
        return !isUniform(buffer.getExtent()) &&
               llvm::any_of(buffer->getUsers(), [&](Operation *user) {
                 return user->getParentOp() == phase;
               });
      });
}

class KernelEmitter {
public:
  KernelEmitter(PhaseOp phase, const Isa &isa)
      : phase(phase), plan(phase.getParentOp()), isa(isa), stages(phase),
        varying(findVarying(phase)), b(phase.getLoc(), plan),
        scalars(b, isa, 1) {}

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
    for (const Value value : stages.carried)
      bases[value] = allocate(getCarriedType(value), stages.block);

    status = arith::ConstantIntOp::create(b, 0, 32);
    for (Operation *op : stages.uniform)
      emitScalar(op, {});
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

  /// The items whose bits fill a byte, in a phase that has such.
  [[nodiscard]] unsigned getGranule() const {
    const auto isPacked = [](BufferOp x) { return x.getStoredBits() == 1; };
    return llvm::any_of(varying, isPacked) ? 8 : 1;
  }

  SmallVector<Grid::Line> findLines(int64_t tile) {
    SmallVector<Grid::Line> lines;
    for (BufferOp buffer : varying) {
      const Extent extent = getGridExtent(phase, buffer);
      if (extent != Extent::Row && extent != Extent::Column)
        continue;
      Grid::Line line = {buffer, extent == Extent::Row, bases[buffer],
                         allocate(b.getF32Type(), tile + Grid::slack)};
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
    const int64_t tile = stages.block != 0 ? stages.block : tileItems;
    const auto forEachTile = [&](function_ref<void(Value, Value)> body) {
      b.loop(b.index(0), count, tile, [&](Value start) {
        const Value left = b.subtract(count, start);
        body(start, arith::MinSIOp::create(b, left, b.index(tile)));
      });
    };
    SmallVector<Grid::Line> lines = findLines(tile);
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
      b.branch(grid.hasLongRows(getGranule()), byRows, byTiles);
  }

  void emitStages(const Stretch &stretch) {
    for (LoadOp load : phase.getOps<LoadOp>())
      if (const Value address = stretch.shared.lookup(load.getBuffer()))
        values.map(load.getValue(), scalars.load(address, b.getF32Type()));
    const Value number =
        stages.block == 0
            ? Value()
            : arith::DivUIOp::create(b, stretch.start, b.index(stages.block));
    for (const Stage &stage : stages.stages) {
      for (Operation *op : stage.once)
        emitScalar(op, number);
      if (!stage.loop.empty() || !stage.reductions.empty())
        emitLoops(stage, stretch);
    }
  }

  /// What a loop combines in a register.
  struct Partial {
    Operation *op;
    Reduction kind;
  };

  static SmallVector<Partial> findPartials(const Stage &stage,
                                           const Stretch &stretch) {
    SmallVector<Partial> partials;
    for (ReduceOp reduce : stage.reductions)
      partials.push_back({reduce, reduce.getKind()});
    for (Operation *op : stage.loop)
      if (auto accumulate = dyn_cast<AccumulateOp>(op);
          accumulate && !stretch.vectors.contains(accumulate.getBuffer()))
        partials.push_back({op, accumulate.getKind()});
    return partials;
  }

  [[nodiscard]] const Isa::Pace &getPace() const {
    const auto isPlain = [](BufferOp buffer) {
      return buffer.getExtent() == Extent::Element &&
             buffer.getStoredType().isF32();
    };
    return llvm::all_of(varying, isPlain) &&
                   !PhaseOp(phase).getOps<StoreOp>().empty()
               ? isa.plain
               : isa.busy;
  }

  /// Four registers of codes pack into one.
  [[nodiscard]] unsigned getInterleave(const Stage &stage) const {
    const auto storesCodes = [](Operation *op) {
      auto store = dyn_cast<StoreOp>(op);
      return store && store.getBufferOp().getStoredBits() == 8;
    };
    return stages.block != 0 && llvm::any_of(stage.loop, storesCodes)
               ? 4
               : getPace().interleave;
  }

  [[nodiscard]] bool isLikely(Operation *op) const {
    return op->hasAttr(likelyAttrName) && values.contains(op->getOperand(0));
  }

  /// Runs a stage over a stretch: interleaved registers while they are full,
  /// and then one masked register at a time.
  void emitLoops(const Stage &stage, const Stretch &stretch) {
    VectorBuilder native(b, isa, isa.lanes);
    const SmallVector<Partial> partials = findPartials(stage, stretch);
    Values sums = llvm::map_to_vector(partials, [&](const Partial &partial) {
      return native.constant(b.getIdentity(partial.kind));
    });

    const unsigned width = isa.lanes * getInterleave(stage);
    // The main loop takes what is likely for granted.
    Value whole = b.roundDown(stretch.length, width);
    for (Operation *op : stage.loop)
      if (isLikely(op))
        whole = arith::SelectOp::create(b, values.lookup(op->getOperand(0)),
                                        whole, b.index(0));
    sums = b.loop(b.index(0), whole, width, sums, [&](Value i, ValueRange in) {
      emitPrefetches(stage, b.add(stretch.start, i), width);
      VectorBuilder vectors(b, isa, width);
      if (llvm::all_of(varying,
                       [](BufferOp x) { return x.getStoredType().isBF16(); }))
        vectors.assumeOnlyBFloat();
      return emitTrip(stage, stretch, vectors, i, in);
    });
    const unsigned tail = std::max(isa.lanes, getGranule());
    sums =
        b.loop(whole, stretch.length, tail, sums, [&](Value i, ValueRange in) {
          const Value mask = VectorBuilder(b, isa, tail)
                                 .maskFirst(b.subtract(stretch.length, i));
          VectorBuilder vectors(b, isa, tail, mask);
          return emitTrip(stage, stretch, vectors, i, in);
        });

    for (auto [partial, sum] : llvm::zip_equal(partials, sums))
      deliver(partial, b.finish(partial.kind, sum), stretch);
  }

  void deliver(const Partial &partial, Value result, const Stretch &stretch) {
    auto accumulate = dyn_cast<AccumulateOp>(partial.op);
    if (!accumulate) {
      values.map(partial.op->getResult(0), result);
      return;
    }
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
    const Isa::Pace &pace = getPace();
    size_t turn = 0;
    for (BufferOp buffer : varying) {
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

  /// One trip of a stage's loop, at `offset` within the stretch. Returns the
  /// new values of its partials.
  Values emitTrip(const Stage &stage, const Stretch &stretch,
                  VectorBuilder &vectors, Value offset, ValueRange sums) {
    const Value position = b.add(stretch.start, offset);
    DenseMap<Value, Value> local;
    const auto get = [&](Value value) {
      if (!local.contains(value))
        local[value] = stages.carried.contains(value)
                           ? loadCarried(vectors, value, offset)
                           : vectors.broadcast(values.lookup(value));
      return local[value];
    };
    for (Operation *op : stage.loop) {
      Value result;
      if (touchesLine(op, stretch))
        result = emitLineAccess(op, stretch, vectors, offset, get);
      else if (isLikely(op) && !vectors.isMasked())
        result = get(op->getOperand(1));
      else
        result = emitOp(op, vectors, position, get);
      if (!result)
        continue;
      local[op->getResult(0)] = result;
      if (stages.carried.contains(op->getResult(0)))
        storeCarried(vectors, op->getResult(0), result, offset);
    }

    Values results(sums);
    for (auto [partial, sum] :
         llvm::zip_equal(findPartials(stage, stretch), results)) {
      const Value next = vectors.orElse(get(partial.op->getOperand(0)),
                                        b.getIdentity(partial.kind));
      Values parts = vectors.split(next);
      // Adding the registers up first keeps the chain between trips short.
      for (; partial.kind == Reduction::Sum && parts.size() > 1;
           parts.pop_back())
        parts.front() = b.combine(partial.kind, parts.front(), parts.back());
      for (const Value part : parts)
        sum = b.combine(partial.kind, sum, part);
    }
    return results;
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
    const Value loaded =
        vectors.load(vectors.address(bases[value], type, offset), type);
    if (type == value.getType())
      return loaded;
    return arith::TruncIOp::create(b, vectors.widen(value.getType()), loaded);
  }

  void storeCarried(VectorBuilder &vectors, Value value, Value lanes,
                    Value offset) {
    const Type type = getCarriedType(value);
    if (type != value.getType())
      lanes = arith::ExtSIOp::create(b, vectors.widen(type), lanes);
    vectors.store(lanes, vectors.address(bases[value], type, offset), type);
  }

  /// Emits an operation that runs once for the call, or for block `number`.
  void emitScalar(Operation *op, Value number) {
    if (auto requirement = dyn_cast<cf::AssertOp>(op)) {
      const Value failed = arith::ConstantIntOp::create(b, ++requirements, 32);
      status = arith::SelectOp::create(b, values.lookup(requirement.getArg()),
                                       status, failed);
    } else if (const Value result = emitOp(op, scalars, number, [&](Value v) {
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
  const SmallVector<BufferOp> varying;
  LoopBuilder b;
  const Type pointer = b.getType<LLVM::LLVMPointerType>();
  VectorBuilder scalars;
  /// The address of the call's fusestep_place, and its first member.
  Value place, firstItem;
  /// The address of each buffer and of each carried value.
  DenseMap<Value, Value> bases;
  /// The scalar that stands for each uniform or per-block value.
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
      for (PhaseOp phase : plan.getOps<PhaseOp>())
        if (phase.hasKernel())
          cpu::KernelEmitter(phase, *target).emit();
      plan.erase();
    }
  }
};

} // namespace
} // namespace fusestep
