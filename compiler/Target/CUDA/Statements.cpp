// A thread of a loop holds N consecutive items in registers, so a value that
// differs among them is an array, and any other a scalar.

#include "compiler/Target/CUDA/Statements.h"

#include "compiler/Target/CUDA/Expressions.h"
#include "dialect/IR/Extents.h"
#include "fusestep/cuda_table.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <bit>

using namespace mlir;
using namespace fusestep::optim;
using llvm::formatv;

namespace fusestep::cuda {
namespace {

/// The prelude's struct for a buffer's type.
std::string spellStored(BufferOp buffer) {
  std::string name;
  llvm::raw_string_ostream(name) << buffer.getStoredType();
  return StringRef(name).upper();
}

std::string spellIndex(BufferOp buffer) {
  auto buffers = buffer.getParentOp().getOps<BufferOp>();
  return formatv("/*{0}*/ {1}", buffer.getName(),
                 std::distance(buffers.begin(), llvm::find(buffers, buffer)));
}

std::string spellUniform(BufferOp buffer, int64_t slot) {
  if (buffer.getRole() == Role::Hypers)
    return formatv("loadHyper(buffer<Hyper>(job, {0}), {1})",
                   spellIndex(buffer), slot);
  return formatv("buffer<{0}>(job, {1})[{2}]",
                 spellType(buffer.getStoredType()), spellIndex(buffer), slot);
}

std::string capitalize(StringRef word) {
  return llvm::convertToCamelFromSnakeCase(word, /*capitalizeFirst=*/true);
}

/// The effects of `body` and all that they need, in order. Requirements are not
/// among them, since the host checks those.
SmallVector<Operation *> slice(Body body) {
  DenseSet<Operation *> needed;
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*body.phase.getBody())) {
    if (!needed.contains(&op) && !(body.stores && isa<StoreOp>(op)) &&
        !(body.accumulates && isa<AccumulateOp>(op)))
      continue;
    ops.push_back(&op);
    for (const Value operand : op.getOperands())
      needed.insert(operand.getDefiningOp());
  }
  std::ranges::reverse(ops);
  return ops;
}

class Emitter {
public:
  Emitter(const Body &body, raw_ostream &globals)
      : body(body), extents(inferKernelExtents(body.phase)), globals(globals) {}

  FailureOr<std::string> emit() {
    for (Operation *op : slice(body)) {
      if (op->getNumResults() == 1)
        names[op->getResult(0)] = "v" + llvm::utostr(count++);
      if (failed(dispatch(op)))
        return failure();
    }
    return text;
  }

private:
  template <typename... Args> void line(const char *format, Args &&...args) {
    text += "    " + formatv(format, std::forward<Args>(args)...).str() + "\n";
  }

  bool isArray(Value value) const {
    const Extent extent = extents.lookup(value.getDefiningOp());
    return extent == Extent::Element || (extent == Extent::Block && body.tiled);
  }

  /// The value within an EACH.
  std::string use(Value value) {
    return names[value] + (isArray(value) ? "[i]" : "");
  }

  /// The name of an array with the value for each item.
  std::string spread(Value value) {
    if (isArray(value))
      return names[value];
    const std::string name = "v" + llvm::utostr(count++);
    line("{0} {1}[N]; EACH {1}[i] = {2};", spellType(value.getType()), name,
         names[value]);
    return name;
  }

  void define(Value value, const std::string &expression) {
    line(isArray(value) ? "{0} {1}[N]; EACH {1}[i] = {2};"
                        : "const {0} {1} = {2};",
         spellType(value.getType()), names[value], expression);
  }

  LogicalResult dispatch(Operation *op) {
    if (isa<ReduceOp>(op) && body.tiled)
      return op->emitError("on a GPU, a reduction over blocks cannot feed a "
                           "pass that reduces over rows or columns");
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case<LoadOp, StoreOp, LookupOp, ReduceOp, AccumulateOp, PositionOp>(
            [&](auto known) {
              emit(known);
              return success();
            })
        .Default([&](Operation *) { return emitArithmetic(op); });
  }

  LogicalResult emitArithmetic(Operation *op) {
    const FailureOr<std::string> expression = spellOperation(
        op, llvm::map_to_vector(op->getOperands(),
                                [&](Value operand) { return use(operand); }));
    if (failed(expression))
      return failure();
    define(op->getResult(0), *expression);
    return success();
  }

  /// The cursor's function that fills an array from `buffer`.
  std::string getLoader(BufferOp buffer) const {
    const Extent extent = getGridExtent(body.phase, buffer);
    if (extent == Extent::Block)
      return "loadScales";
    if (buffer.getStoredBits() == 1)
      return "loadBits";
    if (buffer.getStoredBits() == 4)
      return "loadNibbles";
    if (extent == Extent::Element)
      return formatv("template load<{0}>", spellStored(buffer));
    return formatv("template load{0}s<{1}>",
                   capitalize(stringifyExtent(extent)), spellStored(buffer));
  }

  void emit(LoadOp load) {
    BufferOp buffer = load.getBufferOp();
    if (isArray(load))
      line("{0} {1}[N]; at.{2}({3}, {1});", spellType(load.getType()),
           names[load], getLoader(buffer), spellIndex(buffer));
    else if (buffer.getExtent() == Extent::Block)
      define(load, formatv("at.loadScale({0})", spellIndex(buffer)));
    else
      define(load, spellUniform(buffer, load.getSlot()));
  }

  void emit(StoreOp store) {
    BufferOp buffer = store.getBufferOp();
    const Value value = store.getValue();
    if (isUniform(buffer.getExtent()))
      line("{0} = {1};", spellUniform(buffer, store.getSlot()), names[value]);
    else if (buffer.getExtent() == Extent::Block)
      line("at.storeScale({0}, {1});", spellIndex(buffer), names[value]);
    else if (buffer.getStoredBits() == 1)
      line("at.storeBits({0}, {1});", spellIndex(buffer), spread(value));
    else if (buffer.getStoredBits() == 4)
      line("at.storeNibbles({0}, {1});", spellIndex(buffer), spread(value));
    else
      line("at.template store<{0}>({1}, {2});", spellStored(buffer),
           spellIndex(buffer), spread(value));
  }

  void emit(ReduceOp reduce) {
    define(reduce, formatv("at.template reduce<{0}>({1})",
                           capitalize(stringifyReduction(reduce.getKind())),
                           spread(reduce.getInput())));
  }

  void emit(AccumulateOp accumulate) {
    line("{0}::add(at, {1});", spellTotal(accumulate),
         spread(accumulate.getInput()));
  }

  void emit(PositionOp position) { define(position, "(int)(at.first + i)"); }

  /// A table that fits a warp is spread over its lanes and read by a shuffle.
  /// Tables hold bits, since an infinity is no constant expression.
  void emit(LookupOp lookup) {
    const bool narrow = lookup.getType().isF32();
    const ArrayRef<double> entries = lookup.getTable();
    const std::string name = body.name + "_" + names[lookup];
    globals << "static __device__ const "
            << (narrow ? "unsigned " : "unsigned long long ") << name
            << "[] = {";
    llvm::interleaveComma(entries, globals, [&](double entry) {
      globals << llvm::format_hex(
          narrow ? std::bit_cast<uint32_t>(static_cast<float>(entry))
                 : std::bit_cast<uint64_t>(entry),
          10);
    });
    globals << "};\n";

    const auto read = [&](const std::string &index) -> std::string {
      return formatv("{0}({1}[{2} & {3}])",
                     narrow ? "__int_as_float" : "__longlong_as_double", name,
                     index, entries.size() - 1);
    };
    if (!isArray(lookup) || std::ssize(entries) > table::warpLanes) {
      define(lookup, read(use(lookup.getIndex())));
      return;
    }
    line("const float {0}_lane = {1};", names[lookup], read("threadIdx.x"));
    define(lookup, formatv("__shfl_sync(WARP, {0}_lane, {1} & 31, 32)",
                           names[lookup], use(lookup.getIndex())));
  }

  const Body &body;
  const Extents extents;
  raw_ostream &globals;
  DenseMap<Value, std::string> names;
  unsigned count = 0;
  std::string text;
};

} // namespace

std::string spellTotal(AccumulateOp op) {
  BufferOp buffer = op.getBufferOp();
  return formatv(
      "{0}Total<{1}, {2}>",
      capitalize(stringifyExtent(getGridExtent(op.getParentOp(), buffer))),
      capitalize(stringifyReduction(op.getKind())), spellIndex(buffer));
}

FailureOr<std::string> emitStatements(const Body &body, raw_ostream &globals) {
  return Emitter(body, globals).emit();
}

} // namespace fusestep::cuda
