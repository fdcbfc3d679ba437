// Each variant is compiled by itself, yet a tensor must give its share to a
// pool that only others read, and at the same point of the step. So the rule is
// read here with its traits unknown, and both choices that one decides count.
// Pools are then ordered as the scheduler would, each as late as can be.

#include "dialect/Transforms/Epochs.h"

#include "dialect/IR/Evaluator.h"
#include "dialect/IR/Extents.h"

#include <set>

using namespace mlir;

namespace fusestep::optim {
namespace {

/// What must end between an operation's operands and its result.
enum class Wait : uint8_t { None, Pool, Sweep };

/// The sweeps that must follow a value, and the pools before the first of them.
using Depth = std::pair<unsigned, unsigned>;

struct Node {
  Wait wait = Wait::None;
  SmallVector<size_t, 3> sources;
  /// Nothing if the value is not needed.
  std::optional<Depth> depth;
};

struct Flow {
  Extent extent = Extent::Constant;
  /// Set if numbers and options decide it.
  std::optional<double> constant = std::nullopt;
  /// Constants and loads share the first.
  size_t node = 0;
};

class Tracer final : public Evaluator<Flow> {
public:
  LogicalResult trace(Operation *op) {
    if (auto load = dyn_cast<LoadOp>(op))
      scope[load] = {load.getBufferOp().getExtent()};
    if (auto store = dyn_cast<StoreOp>(op))
      addStore(store.getValue(), store.getBufferOp().getExtent());
    if (auto holder = dyn_cast<ExprOpInterface>(op);
        holder && failed(evaluate(holder, scope)))
      return failure();
    if (auto let = dyn_cast<LetOp>(op); let && op->hasAttr(droppedAttrName))
      addStore(let, let.getPer());
    return success();
  }

  Epochs orderPools() {
    for (const Node &node : llvm::reverse(nodes)) {
      if (!node.depth)
        continue;
      Depth depth = *node.depth;
      if (node.wait == Wait::Sweep)
        depth = {depth.first + 1, 0};
      else if (node.wait == Wait::Pool)
        ++depth.second;
      for (const size_t source : node.sources)
        nodes[source].depth = std::max(nodes[source].depth, {depth});
    }
    std::set<Depth, std::greater<>> order;
    for (const size_t pool : pools)
      if (const std::optional<Depth> depth = nodes[pool].depth)
        order.insert(*depth);
    Epochs epochs(pools.size());
    for (auto [epoch, pool] : llvm::zip_equal(epochs, pools))
      if (const std::optional<Depth> depth = nodes[pool].depth)
        epoch = std::distance(order.begin(), order.find(*depth));
    return epochs;
  }

protected:
  Flow number(double value) override { return {Extent::Constant, value}; }

  /// This is how a trait or a dropped state is told from an option.
  Flow spread(Flow flow, Extent extent) override {
    if (extent == Extent::Constant)
      return flow;
    return {join(flow.extent, extent), std::nullopt, flow.node};
  }

  FailureOr<unsigned> getTrips(const Flow &count) override {
    // That of a dropped state may be anything.
    const double trips = count.constant.value_or(1);
    return trips >= 0 && trips <= maxTrips ? static_cast<unsigned>(trips) : 0;
  }

  /// Where a trait is the count, one trip from an unknown start stands for any
  /// number of them, and the start itself for none.
  FailureOr<Flow> loop(const Flow &count, Values args, ExprAttr expr) override {
    if (count.constant)
      return Evaluator::loop(count, args, expr);
    args.front().constant.reset();
    const FailureOr<Flow> result = Evaluator::loop(count, args, expr);
    if (failed(result))
      return failure();
    return add(Wait::None, {args.front(), *result});
  }

  FailureOr<Flow> apply(Operator op, ArrayRef<Flow> args,
                        ExprAttr expr) override {
    if (isReduction(op))
      return reduce(args, expr.getExtent());
    const bool calls = op == Operator::Matmul || op == Operator::Leading;
    Flow result = add(calls ? Wait::Sweep : Wait::None, args);
    if (calls || op == Operator::Random)
      result.extent = Extent::Element;
    else if (op == Operator::Size)
      result.extent = Extent::Tensor;
    else if (const std::optional<Flow> decided = decide(op, args))
      return Flow{result.extent, decided->constant, decided->node};
    return result;
  }

private:
  /// The value of `op`, if the constants among `args` settle it.
  static std::optional<Flow> decide(Operator op, ArrayRef<Flow> args) {
    SmallVector<double> constants;
    for (const Flow &arg : args)
      if (arg.constant)
        constants.push_back(*arg.constant);
    if (constants.size() == args.size() && getInfo(op).evaluate)
      return Flow{.constant = getInfo(op).evaluate(constants)};
    if (op == Operator::Select && args[0].constant)
      return args[constants[0] != 0 ? 1 : 2];
    if (op == Operator::And && !constants.empty() && constants[0] == 0)
      return Flow{.constant = 0};
    if (op == Operator::Or && !constants.empty() && constants[0] != 0)
      return Flow{.constant = 1};
    return std::nullopt;
  }

  Flow add(Wait wait, ArrayRef<Flow> args) {
    Flow result = {.node = nodes.size()};
    Node &node = nodes.emplace_back();
    node.wait = wait;
    for (const Flow &arg : args) {
      result.extent = join(result.extent, arg.extent);
      node.sources.push_back(arg.node);
    }
    return result;
  }

  Flow reduce(ArrayRef<Flow> args, Extent extent) {
    const bool sweeps =
        args[0].extent == Extent::Element && extent != Extent::Block;
    Flow result = add(sweeps ? Wait::Sweep : Wait::None, args);
    if (extent < Extent::Tensor) {
      result = add(Wait::Pool, result);
      pools.push_back(result.node);
    }
    result.extent = extent;
    return result;
  }

  /// Only the group's state can be written after the last pool with no tensor
  /// waiting for it.
  void addStore(Value value, Extent extent) {
    Wait wait = extent >= Extent::Block ? Wait::Sweep : Wait::Pool;
    if (extent == Extent::Group)
      wait = Wait::None;
    const Flow store = add(wait, scope.lookup(value));
    nodes[store.node].depth = Depth();
  }

  Scope scope;
  std::vector<Node> nodes = std::vector<Node>(1);
  SmallVector<size_t> pools;
};

} // namespace

FailureOr<Epochs> findEpochs(ArrayRef<Operation *> ops) {
  Tracer tracer;
  for (Operation *op : ops)
    if (failed(tracer.trace(op)))
      return failure();
  return tracer.orderPools();
}

} // namespace fusestep::optim
