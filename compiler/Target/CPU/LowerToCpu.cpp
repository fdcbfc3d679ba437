// Each phase becomes `i32 kernel(ptr buffers, i64 count)`, the fusestep_kernel
// of the runtime's ABI.

#include "compiler/Passes.h"
#include "compiler/Target/CPU/Stages.h"
#include "compiler/Target/CPU/VectorBuilder.h"
#include "dialect/IR/Extents.h"

#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_LOWERTOCPUPASS
#include "compiler/Passes.h.inc"

namespace cpu {
namespace {

constexpr int64_t cacheLineBytes = 64;

bool holdsOnlyBFloat(PlanOp plan) {
  return llvm::all_of(plan.getOps<BufferOp>(), [](BufferOp buffer) {
    return isUniform(buffer.getExtent()) || buffer.getStoredType().isBF16();
  });
}

class KernelEmitter {
public:
  KernelEmitter(PhaseOp phase, const Isa &isa)
      : phase(phase), plan(phase.getParentOp()), isa(isa), stages(phase),
        b(phase.getLoc(), plan), scalars(b, isa, 1) {}

  void emit() {
    const Type pointer = b.getType<LLVM::LLVMPointerType>();
    auto kernel = func::FuncOp::create(
        b, phase.getKernelName(),
        b.getFunctionType({pointer, b.getI64Type()}, b.getI32Type()));
    b.setInsertionPointToStart(kernel.addEntryBlock());
    const Value count = kernel.getArgument(1);

    for (auto [position, buffer] : llvm::enumerate(plan.getOps<BufferOp>()))
      bases[buffer] = LLVM::LoadOp::create(
          b, pointer,
          scalars.address(kernel.getArgument(0), pointer, index(position)));
    const auto block = static_cast<int64_t>(plan.getBlock().value_or(0));
    for (const Value value : stages.carried)
      bases[value] = LLVM::AllocaOp::create(b, pointer, getCarriedType(value),
                                            index(block), cacheLineBytes);

    status = arith::ConstantIntOp::create(b, 0, 32);
    for (Operation *op : stages.uniform)
      emitScalar(op, {});
    if (!stages.stages.empty()) {
      if (block == 0)
        emitLoops(stages.stages.front(), index(0), count);
      else
        emitBlocks(block, count);
    }
    func::ReturnOp::create(b, status);
  }

private:
  Value index(int64_t value) {
    return arith::ConstantIntOp::create(b, value, 64);
  }
  Value index(size_t value) { return index(static_cast<int64_t>(value)); }
  Value index(int value) { return index(int64_t{value}); }

  /// Truths are carried as i32, which any vector unit can store.
  Type getCarriedType(Value value) {
    return value.getType().isInteger(1) ? b.getI32Type() : value.getType();
  }

  /// Builds `for (i = begin; i < end; i += step)`, threading `initial` through.
  SmallVector<Value>
  loop(Value begin, Value end, int64_t step, ValueRange initial,
       function_ref<SmallVector<Value>(Value, ValueRange)> body) {
    auto op =
        scf::ForOp::create(b, begin, end, index(step), initial,
                           [](OpBuilder &, Location, Value, ValueRange) {});
    const OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(op.getBody());
    scf::YieldOp::create(b, body(op.getInductionVar(), op.getRegionIterArgs()));
    return op.getResults();
  }

  void emitBlocks(int64_t block, Value count) {
    loop(index(0), count, block, {}, [&](Value start, ValueRange) {
      const Value left = arith::SubIOp::create(b, count, start);
      const Value length = arith::MinSIOp::create(b, left, index(block));
      const Value number = arith::DivUIOp::create(b, start, index(block));
      for (const Stage &stage : stages.stages) {
        for (Operation *op : stage.once)
          emitScalar(op, number);
        if (!stage.loop.empty() || !stage.reductions.empty())
          emitLoops(stage, start, length);
      }
      return SmallVector<Value>();
    });
  }

  /// Runs a stage over `length` elements from `start`: interleaved registers
  /// while they are full, and then one masked register at a time.
  void emitLoops(const Stage &stage, Value start, Value length) {
    VectorBuilder native(b, isa, isa.lanes);
    SmallVector<Value> partials;
    for (ReduceOp reduce : stage.reductions)
      partials.push_back(getIdentity(native, reduce.getKind()));

    const unsigned width = isa.lanes * isa.interleave;
    const Value whole =
        arith::AndIOp::create(b, length, index(-int64_t{width}));
    partials =
        loop(index(0), whole, width, partials, [&](Value i, ValueRange in) {
          emitPrefetches(stage, arith::AddIOp::create(b, start, i), width);
          VectorBuilder vectors(b, isa, width);
          if (holdsOnlyBFloat(plan))
            vectors.assumeOnlyBFloat();
          return emitTrip(stage, vectors, start, i, in);
        });
    partials =
        loop(whole, length, isa.lanes, partials, [&](Value i, ValueRange in) {
          VectorBuilder vectors(b, isa, isa.lanes,
                                maskFirst(arith::SubIOp::create(b, length, i)));
          return emitTrip(stage, vectors, start, i, in);
        });

    for (auto [reduce, partial] : llvm::zip_equal(stage.reductions, partials))
      values.map(reduce->getResult(0),
                 finish(ReduceOp(reduce).getKind(), partial));
  }

  Value maskFirst(Value count) {
    VectorBuilder native(b, isa, isa.lanes);
    const auto lanes =
        llvm::to_vector(llvm::seq(static_cast<int32_t>(isa.lanes)));
    const Value numbers =
        arith::ConstantOp::create(b, b.getI32VectorAttr(lanes));
    const Value limit = arith::TruncIOp::create(b, b.getI32Type(), count);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, numbers,
                                 native.broadcast(limit));
  }

  void emitPrefetches(const Stage &stage, Value position, int64_t width) {
    // The loops take turns, so that memory is kept busy through all of them.
    const auto loops =
        llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
            stages.stages, [](const Stage &s) { return !s.loop.empty(); })));
    size_t turn = 0;
    for (BufferOp buffer : plan.getOps<BufferOp>()) {
      if (buffer.getExtent() != Extent::Element || buffer->use_empty() ||
          loops[turn++ % loops.size()] != &stage)
        continue;
      const int64_t perLine = cacheLineBytes / buffer.getStoredBytes();
      for (int64_t offset = 0; offset < width; offset += perLine) {
        const Value ahead = arith::AddIOp::create(
            b, position, index(isa.prefetchElements + offset));
        LLVM::Prefetch::create(
            b, scalars.address(bases[buffer], buffer.getStoredType(), ahead),
            /*rw=*/0, /*hint=*/3, /*cache=*/1);
      }
    }
  }

  /// One trip of a stage's loop, at `offset` within the block at `start`.
  /// Returns the new partial results of its reductions.
  SmallVector<Value> emitTrip(const Stage &stage, VectorBuilder &vectors,
                              Value start, Value offset, ValueRange partials) {
    const Value position = arith::AddIOp::create(b, start, offset);
    DenseMap<Value, Value> local;
    const auto get = [&](Value value) {
      if (!local.contains(value))
        local[value] = stages.carried.contains(value)
                           ? loadCarried(vectors, value, offset)
                           : vectors.broadcast(values.lookup(value));
      return local[value];
    };
    for (Operation *op : stage.loop)
      if (const Value result = emitOp(op, vectors, position, get)) {
        local[op->getResult(0)] = result;
        if (stages.carried.contains(op->getResult(0)))
          storeCarried(vectors, op->getResult(0), result, offset);
      }

    SmallVector<Value> results(partials);
    for (auto [op, partial] : llvm::zip_equal(stage.reductions, results)) {
      ReduceOp reduce = op;
      for (const Value part : vectors.split(get(reduce.getInput())))
        partial =
            vectors.orElse(combine(reduce.getKind(), partial, part), partial);
    }
    return results;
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

  Value getIdentity(VectorBuilder &vectors, Reduction kind) {
    float identity = 0;
    if (kind != Reduction::Sum)
      identity = kind == Reduction::Max ? -HUGE_VALF : HUGE_VALF;
    return vectors.constant(b.getF32FloatAttr(identity));
  }

  Value combine(Reduction kind, Value partial, Value next) {
    if (kind == Reduction::Sum)
      return arith::AddFOp::create(b, partial, next);
    const Value better = arith::CmpFOp::create(b,
                                               kind == Reduction::Max
                                                   ? arith::CmpFPredicate::OGT
                                                   : arith::CmpFPredicate::OLT,
                                               next, partial);
    return arith::SelectOp::create(b, better, next, partial);
  }

  /// Folds a register in halves, down to its first lane.
  Value finish(Reduction kind, Value partial) {
    const int64_t lanes = isa.lanes;
    for (int64_t half = lanes / 2; half > 0; half /= 2) {
      const auto swapped = llvm::map_to_vector(
          llvm::seq(lanes), [&](int64_t lane) { return lane ^ half; });
      partial =
          combine(kind, partial,
                  vector::ShuffleOp::create(b, partial, partial, swapped));
    }
    return vector::ExtractOp::create(b, partial, 0);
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
      const Value at = position ? position : index(size_t{access.getSlot()});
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
  ImplicitLocOpBuilder b;
  VectorBuilder scalars;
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
      for (const PhaseOp phase : plan.getOps<PhaseOp>())
        cpu::KernelEmitter(phase, *target).emit();
      plan.erase();
    }
  }
};

} // namespace
} // namespace fusestep
