#include "runtime/core/Calls.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {
namespace {

Matrices getMatrices(const Plan::Buffer &buffer, Grid weight, bool transposed,
                     void *data = nullptr) {
  const auto [count, rows, columns] = weight.resolve(buffer.space);
  return {data, buffer.dtype, count, rows, columns, transposed};
}

} // namespace

LibraryCall::LibraryCall(const Job &job, const Plan::Call &call,
                         std::span<std::byte *const> bases, int64_t tensors) {
  const auto locate = [&](std::optional<size_t> buffer) -> std::byte * {
    // Any address but null tells `prepare` that there is such a buffer.
    static std::byte somewhere{};
    if (!buffer)
      return nullptr;
    return bases.empty() ? &somewhere : bases[*buffer];
  };
  const auto getScalar = [&](std::optional<size_t> slot) -> const float * {
    if (!slot)
      return nullptr;
    return reinterpret_cast<const float *>(locate(call.scalars)) +
           (bases.empty() ? 0 : *slot);
  };
  const auto describe = [&](size_t index, bool transposed) {
    Matrices matrices = getMatrices(job.plan->buffers.at(index), job.shape,
                                    transposed, locate(index));
    matrices.count *= tensors;
    return matrices;
  };
  const Matrices left = describe(call.left, call.transposed[0]);
  const Matrices result = describe(call.result, call.transposed[2]);
  guard = getScalar(call.guard);
  if (call.right) {
    routine = Product{left,
                      describe(*call.right, call.transposed[1]),
                      result,
                      locate(call.addend),
                      getScalar(call.alpha),
                      getScalar(call.beta),
                      call.symmetric};
    return;
  }

  routine = Leading{left, result};
  if (call.addend != call.result)
    fallback = {result.data, locate(call.addend),
                result.count * result.rows * result.columns * sizeof(float)};
}

void verifyCalls(const Plan &plan, Grid whole) {
  for (const Plan::Phase &phase : plan.phases) {
    const Plan::Call &call = phase.call;
    if (phase.kind != Plan::Kind::Call || call.right)
      continue;
    const Matrices source =
        getMatrices(plan.buffers.at(call.left), whole, call.transposed[0]);
    const Matrices basis =
        getMatrices(plan.buffers.at(call.result), whole, call.transposed[2]);
    if (basis.getWidth() > std::min(source.rows, source.columns))
      refuse("a matrix of ", source.getHeight(), " by ", source.getWidth(),
             " does not have ", basis.getWidth(), " singular vectors");
  }
}

} // namespace fusestep::runtime
