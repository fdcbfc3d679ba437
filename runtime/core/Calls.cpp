#include "runtime/core/Calls.h"

#include "runtime/core/Error.h"

namespace fusestep::runtime {

LibraryCall::LibraryCall(const Job &job, const Plan::Call &call,
                         std::span<std::byte *const> bases) {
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
  const auto describe = [&](size_t index, bool transposed) -> Matrices {
    const Plan::Buffer &buffer = job.plan->buffers.at(index);
    const auto [count, rows, columns] = job.shape.resolve(buffer.space);
    return {locate(index), buffer.dtype, count, rows, columns, transposed};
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

void verifyCalls(Job job) {
  job.shape = job.outline->getGrid();
  for (const Plan::Phase &phase : job.plan->phases) {
    if (phase.kind != Plan::Kind::Call || phase.call.right)
      continue;
    const auto [source, basis] =
        std::get<Leading>(LibraryCall(job, phase.call, {}).routine);
    if (basis.getWidth() > std::min(source.rows, source.columns))
      refuse("a matrix of ", source.getHeight(), " by ", source.getWidth(),
             " does not have ", basis.getWidth(), " singular vectors");
  }
}

} // namespace fusestep::runtime
