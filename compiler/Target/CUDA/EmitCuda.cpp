#include "compiler/Target/CUDA/EmitCuda.h"

#include "compiler/Target/CUDA/Statements.h"
#include "dialect/IR/Extents.h"
#include "fusestep/cuda_table.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fusestep::optim;
using llvm::formatv;

namespace fusestep::cuda {
namespace {

constexpr StringLiteral prelude =
#include "compiler/Target/CUDA/Prelude.inc"
    ;

void emitConstants(raw_ostream &out, PlanOp plan) {
  const int items = table::getItemsPerThread(plan.getBlock().value_or(0));
  out << "constexpr int N = " << items << ";\n"
      << "constexpr int BLOCK = " << plan.getBlock().value_or(items) << ";\n"
      << "constexpr bool SLICED = " << (plan.getSliced() ? "true" : "false")
      << ";\n"
      << "constexpr int BUFFERS = " << llvm::range_size(plan.getOps<BufferOp>())
      << ";\n";
}

/// Asking for only one block on each multiprocessor keeps ptxas from spilling
/// in order to fit more.
void emitKernel(raw_ostream &out, const Twine &name, const Twine &statements,
                StringRef parameter = "const Launch *launch") {
  out << "\nextern \"C\" __global__ void __launch_bounds__(blockThreads, 1)\n"
      << name << "(" << parameter << ") {\n"
      << statements << "}\n";
}

/// For a phase with a thread for each job.
LogicalResult emitScalar(raw_ostream &out, PhaseOp phase, bool isFirst) {
  const Body body{phase, phase.getKernelName()};
  const FailureOr<std::string> statements = emitStatements(body, out);
  if (failed(statements))
    return failure();
  const bool mayIdle = !isFirst && phase.getKind() == PhaseKind::Scalar;
  emitKernel(out, body.name,
             formatv("  const Job *job = findThreadsJob(launch);\n"
                     "  if (job{0}) {{\n{1}{2}  }\n",
                     mayIdle ? " && !job->idle" : "",
                     isFirst ? "    ++*global<i64>(job->counter);\n" : "",
                     *statements));
  return success();
}

std::string spellLength(int64_t length) {
  if (length > 0)
    return std::to_string(length);
  return length == Space().rows ? "shape.rows" : "shape.columns";
}

/// A loop's grid, in terms of the tensor's `shape`.
std::string spellGrid(PhaseOp phase) {
  switch (phase.getKind()) {
  case PhaseKind::Rows:
    return "{1, shape.matrices, shape.rows}";
  case PhaseKind::Columns:
    return "{1, shape.matrices, shape.columns}";
  case PhaseKind::Matrices:
    return "{1, 1, shape.matrices}";
  default:
    break;
  }
  if (!phase.getShape())
    return "shape";
  const Space space = Space::of(phase.getShapeAttr());
  return "{shape.matrices, " + spellLength(space.rows) + ", " +
         spellLength(space.columns) + "}";
}

/// Writes the class that the prelude's walks take, and its kernels.
LogicalResult emitWalk(raw_ostream &out, const Body &body) {
  const FailureOr<std::string> statements = emitStatements(body, out);
  if (failed(statements))
    return failure();
  PhaseOp phase = body.phase;
  SmallVector<std::string> totals;
  if (body.accumulates)
    totals = llvm::map_to_vector(phase.getOps<AccumulateOp>(), spellTotal);
  const bool sliced =
      phase.getParentOp().getSliced() && phase.getKind() == PhaseKind::Sweep;
  const char *const chunked = sliced ? "Slices" : "Chunk";
  const std::string loop = body.name + "_loop";
  out << "\nstruct " << loop << " : Totals<" << llvm::join(totals, ", ")
      << "> {\n"
      << "  static INLINE Walk getWalk(const Job *job, Grid shape) {\n"
      << formatv(body.tiled ? "    return Walk::inTiles({0}, N){1};\n"
                            : "    return Walk::inChunks({0}){1};\n",
                 spellGrid(phase),
                 sliced ? ".inSlices(job->sliceMatrices, BLOCK)" : "")
      << "  }\n"
         "  template <Access A> INLINE void run(const Cursor<A> at) {\n"
         "    [[maybe_unused]] const Job *job = at.job;\n"
      << *statements << "  }\n};\n";

  for (const bool strided : {false, true})
    emitKernel(out, body.name + (strided ? "_strided" : ""),
               formatv("  walk{0}<{1}, /*ANY_LAYOUT=*/{2}>(launch);\n",
                       body.tiled ? "Tile" : chunked, loop, strided));
  if (!totals.empty())
    emitKernel(out, phase.getKernelName() + "_fold",
               "  foldTotals<" + loop + ">(launch);\n");
  return success();
}

LogicalResult emitLoop(raw_ostream &out, PhaseOp phase) {
  const std::string name = phase.getKernelName();
  if (llvm::all_of(phase.getOps<AccumulateOp>(), [](AccumulateOp op) {
        return isUniform(op.getBufferOp().getExtent());
      }))
    return emitWalk(out, {.phase = phase, .name = name});

  const bool storesApart =
      phase.getKind() == PhaseKind::Sweep && !phase.getOps<StoreOp>().empty();
  if (failed(emitWalk(out, {.phase = phase,
                            .name = name + "_tiled",
                            .stores = !storesApart,
                            .tiled = true})))
    return failure();
  if (!storesApart)
    return success();
  return emitWalk(out, {.phase = phase, .name = name, .accumulates = false});
}

} // namespace

FailureOr<std::string> emitCuda(PlanOp plan) {
  std::string text;
  llvm::raw_string_ostream out(text);
  emitConstants(out, plan);
  out << prelude;
  bool pools = false;
  bool findsBases = false;
  for (auto [index, phase] : llvm::enumerate(plan.getOps<PhaseOp>())) {
    if (phase.getKind() == PhaseKind::Call)
      findsBases |= !cast<CallOp>(phase.getBody()->front()).getRight();
    else if (phase.getKind() == PhaseKind::Pool)
      pools = true;
    else if (failed(phase.getItems() ? emitLoop(out, phase)
                                     : emitScalar(out, phase, index == 0)))
      return failure();
  }
  if (pools)
    emitKernel(out, "fusestep_pool", "  poolShares(launch);\n");
  if (findsBases) {
    emitKernel(out, "fusestep_widen_source", "  widenSource(record);\n",
               "Basis *record");
    emitKernel(out, "fusestep_store_basis", "  storeBasis(record);\n",
               "const Basis *record");
  }
  return text;
}

} // namespace fusestep::cuda
