// Phases are filled from the last to the first. Each takes all that it can, and
// a sweep begins only when nothing cheaper is left to do, so no order has fewer
// sweeps. Working backwards also puts every store to an element in the last
// sweep: earlier ones see the old values, and can recompute from them.

#include "compiler/Plan/Placement.h"

#include "dialect/IR/Extents.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SetOperations.h"

#include <map>

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {
namespace {

using OpSet = DenseSet<Operation *>;

PhaseKind getKind(Operation *op, Extent extent) {
  if (isa<PoolOp>(op))
    return PhaseKind::Pool;
  if (isa<ExchangeOp>(op))
    return PhaseKind::Collective;
  if (isa<MatrixOp>(op))
    return PhaseKind::Call;
  if (isa<StoreOp>(op) && extent == Extent::Group)
    return PhaseKind::Group;
  if (auto reduce = dyn_cast<ReduceOp>(op))
    extent = reduce.getPer();
  switch (extent) {
  case Extent::Matrix:
    return PhaseKind::Matrices;
  case Extent::Row:
    return PhaseKind::Rows;
  case Extent::Column:
    return PhaseKind::Columns;
  default:
    return isUniform(extent) ? PhaseKind::Scalar : PhaseKind::Sweep;
  }
}

/// The shape of the sweep that must hold `op`; nothing if that follows from its
/// users.
std::optional<Space> getSpace(Operation *op) {
  if (auto store = dyn_cast<StoreOp>(op))
    return Space::of(store.getBufferOp().getShapeAttr());
  if (auto stage = dyn_cast<StageOp>(op))
    return Space::of(stage.getShapeAttr());
  return isBoundary(op) ? std::optional(Space()) : std::nullopt;
}

/// A pool or a call reads what a scalar phase has stored, and a sweep reaches a
/// matrix's value by way of its rows.
void insertSpreads(Block &body) {
  const Extents extents = inferExtents(body);
  DenseMap<Value, Value> byRow;
  for (Operation &op : body) {
    OpBuilder builder(&op);
    const PhaseKind kind = getKind(&op, extents.at(&op));
    for (OpOperand &use : op.getOpOperands()) {
      const Value value = use.get();
      if (kind == PhaseKind::Pool ||
          (kind == PhaseKind::Call &&
           isUniform(extents.lookup(value.getDefiningOp())) &&
           !value.getDefiningOp<BufferOp>())) {
        use.set(SpreadOp::create(builder, op.getLoc(), value, Extent::Tensor));
      } else if (kind == PhaseKind::Sweep &&
                 extents.lookup(value.getDefiningOp()) == Extent::Matrix) {
        Value &spread = byRow[value];
        if (!spread)
          spread = SpreadOp::create(builder, op.getLoc(), value, Extent::Row);
        use.set(spread);
      }
    }
  }
}

class Placer {
public:
  explicit Placer(Block &body) {
    const Extents extents = inferExtents(body);
    for (Operation &op : body)
      if (!isa<BufferOp, arith::ConstantOp>(op)) {
        ops.push_back(&op);
        kinds[&op] = getKind(&op, extents.at(&op));
      }
    for (PoolOp pool : body.getOps<PoolOp>())
      epochs[pool.getEpoch()].insert(pool);
  }

  FailureOr<std::vector<Placement>> run() {
    const OpSet closing = takeClosing();
    const OpSet opening = takeOpening();

    // What only the group's state needs is pooled last, so that a tensor's own
    // step does not wait for the others.
    takeEpoch();
    while (!waiting.empty())
      if (!takeCheapest())
        return ops.front()->getParentOp()->emitError(
            "a pool is needed by another that is not of a later epoch");
    phases.push_back({PhaseKind::Scalar, opening});
    std::ranges::reverse(phases);
    mergeForward();
    if (!closing.empty())
      phases.push_back({PhaseKind::Group, closing});

    std::vector<Placement> placements;
    for (auto &[kind, members, space] : phases) {
      if (kind == PhaseKind::Sweep)
        addOperands(members, [&](Operation *op) {
          return kinds.at(op) == PhaseKind::Sweep && !isBoundary(op);
        });
      placements.push_back(
          {kind, space, llvm::filter_to_vector(ops, [&](auto *op) {
             return members.contains(op);
           })});
    }
    return placements;
  }

private:
  struct Phase {
    PhaseKind kind;
    OpSet members;
    Space space = Space();
  };

  /// What computes the operands of `op`, apart from constants and buffers.
  SmallVector<Operation *> getSources(Operation *op) const {
    SmallVector<Operation *> sources;
    for (const Value operand : op->getOperands())
      if (kinds.contains(operand.getDefiningOp()))
        sources.push_back(operand.getDefiningOp());
    return sources;
  }

  /// Adds all that the members need, as far as `admits` allows.
  void addOperands(OpSet &members, function_ref<bool(Operation *)> admits) {
    for (Operation *op : llvm::reverse(ops))
      if (members.contains(op))
        for (Operation *source : getSources(op))
          if (admits(source))
            members.insert(source);
  }

  /// The group's phase runs once, for tensors that may have different plans, so
  /// it takes nothing from other phases but the pools. All else starts waiting.
  OpSet takeClosing() {
    OpSet closing;
    for (Operation *op : ops)
      if (op->use_empty())
        (kinds.at(op) == PhaseKind::Group ? closing : waiting).insert(op);
    addOperands(closing, [&](Operation *op) {
      if (isBoundary(op))
        waiting.insert(op);
      return !isBoundary(op);
    });
    addOperands(waiting, [](Operation *) { return true; });
    return closing;
  }

  /// The first phase runs before a step is sure to happen, so it touches no
  /// state. Requirements, which depend on hyperparameters alone, land here.
  OpSet takeOpening() {
    OpSet opening;
    for (Operation *op : ops) {
      auto load = dyn_cast<LoadOp>(op);
      if (kinds.at(op) == PhaseKind::Scalar && !isa<StoreOp>(op) &&
          llvm::none_of(op->getUsers(), llvm::IsaPred<PoolOp>) &&
          (!load || load.getBufferOp().getRole() != Role::State) &&
          llvm::all_of(getSources(op),
                       [&](Operation *s) { return opening.contains(s); }) &&
          waiting.erase(op))
        opening.insert(op);
    }
    return opening;
  }

  bool takeCheapest() {
    for (const PhaseKind kind :
         {PhaseKind::Scalar, PhaseKind::Matrices, PhaseKind::Columns,
          PhaseKind::Rows, PhaseKind::Call, PhaseKind::Collective})
      if (take(kind))
        return true;
    return takeEpoch() || take(PhaseKind::Sweep);
  }

  /// Takes all of the last epoch's pools or none, as every variant must.
  bool takeEpoch() {
    if (epochs.empty())
      return false;
    const auto &[epoch, pools] = *epochs.begin();
    for (Operation *pool : pools)
      for (Operation *user : pool->getUsers())
        if (waiting.contains(user))
          return false;
    llvm::set_subtract(waiting, pools);
    phases.push_back({PhaseKind::Pool, pools});
    epochs.erase(epochs.begin());
    return true;
  }

  /// Puts a phase in front of the others, if anything of this kind is ready.
  bool take(PhaseKind kind) {
    OpSet members;
    std::optional<Space> space;
    for (Operation *op : llvm::reverse(ops)) {
      const auto holdsBack = [&](Operation *user) {
        return waiting.contains(user) ||
               (isBoundary(op) && members.contains(user));
      };
      if (kinds.at(op) != kind || !waiting.contains(op) ||
          llvm::any_of(op->getUsers(), holdsBack))
        continue;
      if (const auto own =
              kind == PhaseKind::Sweep ? getSpace(op) : std::nullopt) {
        if (space && own != space)
          continue;
        space = own;
      }
      waiting.erase(op);
      members.insert(op);
      if (kind == PhaseKind::Call)
        break;
    }
    if (members.empty())
      return false;
    phases.push_back({kind, std::move(members), space.value_or(Space())});
    return true;
  }

  /// Working backwards leaves small phases at the end that could have been part
  /// of an earlier one.
  void mergeForward() {
    for (auto phase = phases.begin() + 1; phase != phases.end();) {
      const auto isNeeded = [&](Operation *op) {
        return llvm::any_of(op->getUsers(), [&](Operation *user) {
          return phase->members.contains(user);
        });
      };
      auto host = phase - 1;
      while (host != phases.begin() && host->kind != phase->kind &&
             llvm::none_of(host->members, isNeeded))
        --host;
      if (host == phases.begin() || host->kind != phase->kind ||
          llvm::is_contained(
              {PhaseKind::Sweep, PhaseKind::Call, PhaseKind::Pool},
              phase->kind) ||
          llvm::any_of(host->members, [&](Operation *op) {
            return isBoundary(op) && isNeeded(op);
          })) {
        ++phase;
        continue;
      }
      host->members.insert_range(phase->members);
      phase = phases.erase(phase);
    }
  }

  SmallVector<Operation *> ops;
  DenseMap<Operation *, PhaseKind> kinds;
  OpSet waiting;
  /// The pools that are waiting, the last first.
  std::map<uint64_t, OpSet, std::greater<>> epochs;
  std::vector<Phase> phases;
};

} // namespace

bool isBoundary(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return isa<PoolOp, ExchangeOp, MatrixOp>(op) ||
         (reduce && reduce.getExtent() != Extent::Block);
}

FailureOr<std::vector<Placement>> place(PlanOp plan) {
  insertSpreads(*plan.getBody());
  return Placer(*plan.getBody()).run();
}

} // namespace fusestep
