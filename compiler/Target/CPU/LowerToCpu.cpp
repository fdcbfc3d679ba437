// Each phase becomes `i32 kernel(ptr buffers, i64 count)`, the fusestep_kernel
// of the runtime's ABI.

#include "compiler/Passes.h"
#include "compiler/Target/CPU/Grid.h"
#include "compiler/Target/CPU/StageLoops.h"
#include "compiler/Target/CPU/Tabulate.h"
#include "dialect/IR/Extents.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "compiler/Passes.h.inc"

namespace cpu {
namespace {

class KernelEmitter : Frame {
public:
  using Frame::Frame;

  void emit() {
    auto kernel = func::FuncOp::create(
        b, phase.getKernelName(),
        b.getFunctionType({pointer, b.getI64Type()}, b.getI32Type()));
    b.setInsertionPointToStart(kernel.addEntryBlock());
    const Value table = kernel.getArgument(0);
    const int64_t buffers = bind(table);

    status = arith::ConstantIntOp::create(b, 0, 32);
    for (Operation *op : stages.uniform)
      emitScalar(op);
    if (!stages.stages.empty()) {
      place = readAddress(table, buffers);
      emitItems(kernel.getArgument(1));
    }
    func::ReturnOp::create(b, status);
  }

private:
  /// A member of the call's fusestep_place.
  Value readPlace(int64_t member) {
    const Type i64 = b.getI64Type();
    return LLVM::LoadOp::create(b, i64,
                                scalars.address(place, i64, b.index(member)));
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
          stretch.vectors[line.buffer] = grid.findVector(line, start);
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
      emitLoops(*this, stages.stages.front(), stretch);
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
        emitLoops(*this, stage, stretch);
      for (ReduceOp reduce : stage.reductions)
        define(reduce,
               tile.finishReduction(reduce.getKind(), blockPartials[reduce]));
    }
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

  /// The address of the call's fusestep_place.
  Value place;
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
