// A thread of a sweep holds N consecutive elements in registers, so a value of
// element extent is an array, and any other a scalar. A block of a format lies
// within one warp.

#include "compiler/Target/CUDA/EmitCuda.h"

#include "compiler/Target/CUDA/Expressions.h"
#include "dialect/IR/Extents.h"
#include "fusestep/cuda_table.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <bit>

using namespace mlir;
using namespace fusestep::optim;
using llvm::formatv;

namespace fusestep::cuda {
namespace {

constexpr StringLiteral prelude =
#include "compiler/Target/CUDA/Prelude.inc"
    ;

constexpr int64_t warpLanes = 32;
/// Eight 16-bit elements fill a 128-bit access.
constexpr int64_t minElementsPerThread = 8;

void emitConstants(raw_ostream &out, PlanOp plan) {
  const int64_t block = plan.getBlock().value_or(minElementsPerThread);
  const std::initializer_list<std::pair<StringRef, int64_t>> constants = {
      {"N", std::max(minElementsPerThread, block / warpLanes)},
      {"BLOCK", block},
      {"BUFFERS", llvm::range_size(plan.getOps<BufferOp>())},
      {"THREADS", FUSESTEP_CUDA_THREADS},
      {"CHUNK", FUSESTEP_CUDA_CHUNK},
      {"HEADER_JOBS", FUSESTEP_HEADER_JOBS},
      {"HEADER_WORDS", FUSESTEP_HEADER_WORDS},
      {"JOB_FIRST_CHUNK", FUSESTEP_JOB_FIRST_CHUNK},
      {"JOB_ELEMENTS", FUSESTEP_JOB_ELEMENTS},
      {"JOB_COUNTER", FUSESTEP_JOB_COUNTER},
      {"JOB_LAYOUTS", FUSESTEP_JOB_LAYOUTS},
      {"JOB_WORDS", FUSESTEP_JOB_WORDS},
      {"HYPER_AT_F32", FUSESTEP_HYPER_AT_F32},
      {"HYPER_AT_F64", FUSESTEP_HYPER_AT_F64}};
  for (const auto &[name, value] : constants)
    out << "constexpr int " << name << " = " << value << ";\n";
}

/// The prelude's struct for a buffer's type.
std::string spellStored(BufferOp buffer) {
  std::string name;
  llvm::raw_string_ostream(name) << buffer.getStoredType();
  return StringRef(name).upper();
}

/// Writes the statements of one phase.
class PhaseEmitter {
public:
  /// Tables are declared in `globals`.
  PhaseEmitter(PhaseOp phase, raw_ostream &globals)
      : phase(phase), extents(inferExtents(*phase.getBody())),
        globals(globals) {
    for (auto [index, buffer] :
         llvm::enumerate(phase.getParentOp().getOps<BufferOp>()))
      names[buffer] = formatv("/*{0}*/ {1}", buffer.getName(), index);
  }

  FailureOr<std::string> emit() {
    for (Operation &op : *phase.getBody()) {
      if (op.getNumResults() == 1)
        names[op.getResult(0)] = "v" + llvm::utostr(count++);
      if (failed(emit(&op)))
        return failure();
    }
    return text;
  }

private:
  template <typename... Args> void line(const char *format, Args &&...args) {
    text += "    " + formatv(format, std::forward<Args>(args)...).str() + "\n";
  }

  bool isArray(Value value) const {
    return extents.lookup(value.getDefiningOp()) == Extent::Element;
  }

  /// The value within an EACH.
  std::string use(Value value) {
    return names[value] + (isArray(value) ? "[i]" : "");
  }

  /// The name of an array with the value for each element.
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

  LogicalResult emit(Operation *op) {
    if (auto load = dyn_cast<LoadOp>(op)) {
      emitLoad(load);
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      emitStore(store);
    } else if (auto lookup = dyn_cast<LookupOp>(op)) {
      emitLookup(lookup);
    } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
      const std::string kind = llvm::convertToCamelFromSnakeCase(
          stringifyReduction(reduce.getKind()), /*capitalizeFirst=*/true);
      define(reduce, formatv("at.template reduce<{0}>({1})", kind,
                             spread(reduce.getInput())));
    } else if (!isa<cf::AssertOp>(op)) { // The host checks requirements.
      const FailureOr<std::string> expression = spellOperation(
          op, llvm::map_to_vector(op->getOperands(),
                                  [&](Value v) { return use(v); }));
      if (failed(expression))
        return failure();
      define(op->getResult(0), *expression);
    }
    return success();
  }

  void emitLoad(LoadOp load) {
    BufferOp buffer = load.getBufferOp();
    const std::string index = names[buffer];
    if (buffer.getExtent() == Extent::Element)
      line("{0} {1}[N]; at.template load<{2}>({3}, {1});",
           spellType(load.getType()), names[load], spellStored(buffer), index);
    else if (buffer.getExtent() == Extent::Block)
      define(load, formatv("at.loadScale({0})", index));
    else if (buffer.getRole() == Role::Hypers)
      define(load, formatv("loadHyper(buffer<i64>(job, {0}), {1})", index,
                           load.getSlot()));
    else
      define(load,
             formatv("buffer<{0}>(job, {1})[{2}]",
                     spellType(buffer.getStoredType()), index, load.getSlot()));
  }

  void emitStore(StoreOp store) {
    BufferOp buffer = store.getBufferOp();
    const std::string index = names[buffer];
    if (buffer.getExtent() == Extent::Element)
      line("at.template store<{0}>({1}, {2});", spellStored(buffer), index,
           spread(store.getValue()));
    else if (buffer.getExtent() == Extent::Block)
      line("at.storeScale({0}, {1});", index, names[store.getValue()]);
    else
      line("buffer<{0}>(job, {1})[{2}] = {3};",
           spellType(buffer.getStoredType()), index, store.getSlot(),
           names[store.getValue()]);
  }

  /// A table that fits a warp is spread over its lanes and read by a shuffle.
  /// Tables hold bits, since an infinity is no constant expression.
  void emitLookup(LookupOp lookup) {
    const bool narrow = lookup.getType().isF32();
    const ArrayRef<double> entries = lookup.getTable();
    const std::string table = phase.getKernelName() + "_" + names[lookup];
    globals << "static __device__ const "
            << (narrow ? "unsigned " : "unsigned long long ") << table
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
                     narrow ? "__int_as_float" : "__longlong_as_double", table,
                     index, entries.size() - 1);
    };
    if (!isArray(lookup) || std::ssize(entries) > warpLanes) {
      define(lookup, read(use(lookup.getIndex())));
      return;
    }
    line("const float {0}_lane = {1};", names[lookup], read("threadIdx.x"));
    define(lookup, formatv("__shfl_sync(WARP, {0}_lane, {1} & 31, 32)",
                           names[lookup], use(lookup.getIndex())));
  }

  PhaseOp phase;
  const DenseMap<Operation *, Extent> extents;
  raw_ostream &globals;
  DenseMap<Value, std::string> names;
  unsigned count = 0;
  std::string text;
};

/// Asking for only one block on each multiprocessor keeps ptxas from spilling
/// in order to fit more.
void beginKernel(raw_ostream &out, const Twine &name) {
  out << "\nextern \"C\" __global__ void __launch_bounds__(THREADS, 1)\n"
      << name << "(const i64 *table) {\n";
}

void emitScalarKernel(raw_ostream &out, StringRef name, StringRef body) {
  beginKernel(out, name);
  out << "  const int index = blockIdx.x * THREADS + threadIdx.x;\n"
         "  if (index < table[HEADER_JOBS]) {\n"
         "    const i64 *job = jobAt(table, index);\n"
         "    ++*global<i64>(job[JOB_COUNTER]);\n"
      << body << "  }\n}\n";
}

void emitSweepKernels(raw_ostream &out, StringRef name, StringRef body) {
  out << "\nstruct " << name << "_trip {\n"
      << "  template <Access A> static INLINE void run(const Cursor<A> at) {\n"
         "    [[maybe_unused]] const i64 *job = at.job;\n"
      << body << "  }\n};\n";
  for (const auto &[suffix, access] :
       {std::pair("", "WHOLE"), std::pair("_strided", "STRIDED")}) {
    beginKernel(out, name + suffix);
    out << "  sweep<" << name << "_trip, " << access << ">(table);\n}\n";
  }
}

} // namespace

FailureOr<std::string> emitCuda(PlanOp plan) {
  std::string text;
  llvm::raw_string_ostream out(text);
  emitConstants(out, plan);
  out << '\n' << prelude << '\n';
  for (PhaseOp phase : plan.getOps<PhaseOp>()) {
    const FailureOr<std::string> body = PhaseEmitter(phase, out).emit();
    if (failed(body))
      return failure();
    if (phase.getKind() == PhaseKind::Scalar)
      emitScalarKernel(out, phase.getKernelName(), *body);
    else
      emitSweepKernels(out, phase.getKernelName(), *body);
  }
  return text;
}

} // namespace fusestep::cuda
