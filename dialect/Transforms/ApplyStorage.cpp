#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Passes.h"
#include "dialect/Transforms/Plans.h"
#include "support/Suggest.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_APPLYSTORAGEPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

struct Storage {
  Type param;
  Type grad;
  /// Null without a copy.
  Type copy;
  /// By state name; the empty name holds the default.
  llvm::StringMap<FormatOp> formats;
  bool stochastic = false;
};

/// Builds the plan of one rule, with every load ahead of every store.
class PlanBuilder {
public:
  PlanBuilder(RuleOp rule, const Storage &storage)
      : rule(rule), storage(storage), builder(rule.getLoc(), rule),
        plan(PlanOp::create(builder, rule.getSymName(), IntegerAttr())) {
    builder.createBlock(&plan.getRegion());
  }

  LogicalResult build() {
    readArguments();
    for (Operation &op : rule.getBody().front()) {
      builder.setLoc(op.getLoc());
      if (auto state = dyn_cast<StateOp>(op)) {
        if (failed(readState(state)))
          return failure();
      } else if (auto update = dyn_cast<UpdateOp>(op)) {
        write(update);
      } else if (isa<OptionOp, TraitOp>(op)) {
        return op.emitError("run -optim-specialize first");
      } else if (!isa<HyperOp>(op)) {
        builder.clone(op, values);
      }
    }
    return success();
  }

private:
  struct Encoding {
    /// Null for plain f32.
    FormatOp format;
    /// The codes, and then the scales.
    SmallVector<Value> buffers;
  };

  Value declare(const Twine &name, Role role, Type type,
                Extent extent = Extent::Element, int64_t slots = 1) {
    return BufferOp::create(builder, name.str(), role, type, extent, slots);
  }

  Value load(Value buffer, int64_t slot = 0) {
    return LoadOp::create(builder, builder.getType<ValueType>(), buffer, slot);
  }

  /// One `optim.let` for each of `op`'s expressions.
  SmallVector<Value> splitExprs(ExprOpInterface op, const IRMapping &mapping) {
    const auto inputs = llvm::map_to_vector(
        op.getInputs(), [&](Value input) { return mapping.lookup(input); });
    return llvm::map_to_vector(op.getExprs(), [&](Attribute expr) -> Value {
      return LetOp::create(builder, op.getLoc(), inputs,
                           builder.getArrayAttr(expr), Extent::Constant);
    });
  }

  /// The last argument of each half of a format.
  static double getSign(StateOp state) {
    return state.getNonnegative() ? 1 : 0;
  }

  /// Inlines one half of a format. A missing half passes its argument on.
  SmallVector<Value> convert(Region *half, SmallVector<Value> args,
                             StateOp state) {
    if (!half || half->empty())
      return args;
    args.push_back(LetOp::create(builder, getSign(state)));
    IRMapping mapping;
    mapping.map(half->getArguments(), args);
    for (Operation &op : half->front().without_terminator())
      builder.clone(op, mapping);
    return splitExprs(cast<YieldOp>(half->front().back()), mapping);
  }

  void readArguments() {
    param = declare("param", Role::Param, storage.param);
    values.map(rule.getParam(), load(param));
    values.map(rule.getGrad(), load(declare("grad", Role::Grad, storage.grad)));
    if (rule.getStep())
      values.map(rule.getStep(),
                 load(declare("step", Role::Step, builder.getI64Type(),
                              Extent::Tensor)));

    SmallVector<Value> hypers;
    for (HyperOp hyper : rule.getOps<HyperOp>())
      llvm::append_range(hypers, hyper.getValues());
    if (hypers.empty())
      return;
    const Value buffer = declare("hypers", Role::Hypers, builder.getF64Type(),
                                 Extent::Group, std::ssize(hypers));
    for (auto [slot, hyper] : llvm::enumerate(hypers))
      values.map(hyper, load(buffer, static_cast<int64_t>(slot)));
  }

  FormatOp chooseFormat(StateOp state) const {
    if (!state.takesFormat())
      return {};
    const FormatOp own = storage.formats.lookup(state.getName());
    return own ? own : storage.formats.lookup("");
  }

  /// Null for a window whose length is not yet a number.
  Type getPlainType(StateOp state) {
    if (!state.getWindow())
      return isUniform(state.getExtent()) ? Type(builder.getF64Type())
                                          : builder.getF32Type();
    const int64_t length = getLength(state.getWindow());
    return length >= 1 && length <= 64 ? builder.getIntegerType(length)
                                       : Type();
  }

  /// Negative unless it is a number.
  static int64_t getLength(Value value) {
    auto let = value.getDefiningOp<LetOp>();
    const auto expr = let ? cast<ExprAttr>(let.getExprs()[0]) : nullptr;
    return expr && expr.getOp() == Operator::Number && expr.getValue() < 0x1p31
               ? static_cast<int64_t>(expr.getValue())
               : -1;
  }

  static Space getSpace(StateOp state) {
    Space space;
    for (auto [value, length] :
         llvm::zip(state.getShape(), std::array{&space.rows, &space.columns}))
      if (getLength(value) > 0)
        *length = getLength(value);
    return space;
  }

  LogicalResult readState(StateOp state) {
    if (state.getCondition() || state.getPreciseIf())
      return state.emitError("run -optim-specialize first");
    auto &[format, buffers] = encodings[state];
    format = chooseFormat(state);
    const Type type = format ? format.getCodeType() : getPlainType(state);
    if (!type || llvm::any_of(state.getShape(),
                              [](Value v) { return getLength(v) < 0; }))
      return state.emitError("run -optim-specialize first");
    buffers.push_back(declare(state.getName(),
                              state.getWindow() ? Role::Window : Role::State,
                              type, state.getExtent()));
    if (format && format.getBlock()) {
      if (blocked && blocked.getBlock() != format.getBlock())
        return state.emitError("cannot mix formats with blocks of ")
               << blocked.getBlock().value_or(0) << " and "
               << format.getBlock().value_or(0) << ": " << blocked.getSymName()
               << " and " << format.getSymName();
      blocked = format;
      plan.setBlock(format.getBlock());
      for (const StringRef scale :
           format.getScales().getAsValueRange<StringAttr>())
        buffers.push_back(declare(state.getName() + "_" + scale, Role::State,
                                  builder.getF32Type(), Extent::Block));
    }
    for (const Value buffer : buffers)
      buffer.getDefiningOp<BufferOp>().setShapeAttr(
          getSpace(state).toAttr(builder.getContext()));
    const auto fields = llvm::map_to_vector(
        buffers, [&](Value buffer) { return load(buffer); });
    values.map(
        state.getValue(),
        convert(format ? &format.getDequantize() : nullptr, fields, state)[0]);
    return success();
  }

  /// The code to store for `value`, given the nearest and its scales.
  Value roundStochastically(StateOp state, FormatOp format, Value value,
                            SmallVector<Value> fields) {
    const Type type = format.getCodeType();
    const Value stream = LetOp::create(builder, --lastStream);
    if (!type.isInteger())
      return LetOp::create(builder, getTransform("stochastic", type),
                           ValueRange{fields[0], stream});
    const Value last = LetOp::create(
        builder, static_cast<double>((1 << type.getIntOrFloatBitWidth()) - 1));
    const auto move = [&](Value from, double offset) -> Value {
      return LetOp::create(
          builder, "fusestep.neighbour",
          ValueRange{from, LetOp::create(builder, offset), last});
    };
    const Value code = move(fields[0], 0);
    SmallVector<Value> args = {code, value, stream,
                               LetOp::create(builder, getSign(state))};
    for (const Value near : {move(code, -1), code, move(code, 1)}) {
      fields[0] = near;
      args.push_back(convert(&format.getDequantize(), fields, state)[0]);
    }
    return LetOp::create(builder, "fusestep.stochastic.code", args);
  }

  void writeState(StateOp state, Value value) {
    auto &[format, buffers] = encodings[state];
    SmallVector<Value> args = {value};
    const bool takesNoise =
        format && format.getQuantize().getNumArguments() == 3;
    if (takesNoise)
      args.push_back(drawNoise(builder, storage.stochastic, --lastStream));
    SmallVector<Value> fields =
        convert(format ? &format.getQuantize() : nullptr, args, state);
    if (storage.stochastic && format && !takesNoise &&
        !format.getCodeType().isF32())
      fields[0] = roundStochastically(state, format, value, fields);
    for (auto [field, buffer] : llvm::zip_equal(fields, buffers))
      StoreOp::create(builder, field, buffer);
  }

  void writeParam(Value value) {
    StoreOp::create(builder, value, param);
    if (!storage.copy)
      return;
    // The copy is of the weight as stored, so it rounds as that did first.
    if (!storage.param.isF32() && storage.param != storage.copy)
      value = load(param);
    StoreOp::create(builder, value, declare("copy", Role::Copy, storage.copy));
  }

  void write(UpdateOp update) {
    for (auto [target, value] :
         llvm::zip_equal(update.getTargets(), splitExprs(update, values))) {
      if (auto state = target.getDefiningOp<StateOp>())
        writeState(state, value);
      else
        writeParam(value);
    }
  }

  RuleOp rule;
  const Storage &storage;
  ImplicitLocOpBuilder builder;
  PlanOp plan;
  Value param;
  IRMapping values;
  DenseMap<Operation *, Encoding> encodings;
  /// A format that has set the plan's block.
  FormatOp blocked;
  double lastStream = weightStream;
};

LogicalResult parseWeightType(ModuleOp module, StringRef name, Type &type) {
  Builder builder(module);
  type = llvm::StringSwitch<Type>(name)
             .Case("f32", builder.getF32Type())
             .Case("bf16", builder.getBF16Type())
             .Case("f16", builder.getF16Type())
             .Default({});
  if (!type)
    return emitError(module.getLoc(), "expected the type f32, bf16 or f16, ")
           << "found '" << name << "'";
  return success();
}

LogicalResult parseFormat(ModuleOp module, StringRef choice, Storage &storage) {
  const auto [state, name] =
      choice.contains('=') ? choice.split('=') : std::pair(StringRef(), choice);
  auto format = module.lookupSymbol<FormatOp>(name);
  if (!format) {
    auto error = emitError(module.getLoc(), "no format '")
                 << name << "'; the formats are:";
    for (FormatOp known : module.getOps<FormatOp>())
      error << ' ' << known.getSymName();
    return error << suggest(name, module.getOps<FormatOp>(),
                            &FormatOp::getSymName);
  }
  storage.formats[state] = format;
  return success();
}

struct ApplyStoragePass : impl::ApplyStoragePassBase<ApplyStoragePass> {
  using Base::Base;

  LogicalResult apply(ModuleOp module) {
    Storage storage;
    storage.stochastic = stochastic;
    if (failed(parseWeightType(module, param, storage.param)) ||
        failed(parseWeightType(module, grad.empty() ? param : grad,
                               storage.grad)) ||
        (!copy.empty() && failed(parseWeightType(module, copy, storage.copy))))
      return failure();
    for (const std::string &choice : formats)
      if (failed(parseFormat(module, choice, storage)))
        return failure();

    for (RuleOp rule : llvm::make_early_inc_range(module.getOps<RuleOp>())) {
      if (failed(PlanBuilder(rule, storage).build()))
        return failure();
      rule.erase();
    }
    for (FormatOp format :
         llvm::make_early_inc_range(module.getOps<FormatOp>()))
      format.erase();
    return success();
  }

  void runOnOperation() override {
    if (failed(apply(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep::optim
