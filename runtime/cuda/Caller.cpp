#include "runtime/cuda/Caller.h"

#include "runtime/core/Calls.h"

namespace fusestep::runtime::cuda {
namespace {

/// Where a member's scalars are in the mirror.
size_t findScalars(const Agenda::Errand &errand, size_t member) {
  const std::optional<size_t> scalars = errand.call->scalars;
  return 1 + (scalars ? member * errand.plan->buffers[*scalars].slots : 0);
}

void verifyCapturable(const Agenda::Errand &errand) {
  const auto reject = [](const char *reason) {
    throw Error(FUSESTEP_UNSUPPORTED,
                "this cannot be captured in a graph: ", reason);
  };
  if (!errand.call->right)
    reject("finding singular vectors waits for the GPU");
  if (errand.call->guard)
    reject("the host decides on which steps a matrix product is needed");
  if (errand.conditional)
    reject("a matrix product works in place, so the host must read the "
           "overflow flag");
}

} // namespace

size_t Caller::prepare(const Agenda &agenda, const float *flag,
                       bool capturing) {
  errands = agenda.getErrands();
  done = 0;
  overflow = flag;
  if (errands.empty())
    return 0;
  if (capturing)
    std::ranges::for_each(errands, verifyCapturable);
  if (!algebra)
    algebra = std::make_unique<Algebra>(gpu);

  size_t length = 0;
  for (const Errand &errand : errands) {
    algebra->setImage(errand.plan->image);
    for (const auto &[job, addresses, tensors] : errand.members)
      algebra->prepare(LibraryCall(*job, *errand.call, {}, tensors).routine);
    if (errand.waits)
      length = std::max(length, findScalars(errand, errand.members.size()));
  }
  if (length > mirrorLength) {
    mirror = gpu.allocate(Gpu::Kind::Pinned, length * sizeof(float));
    mirrorLength = length;
  }
  return algebra->countWorkspace();
}

void Caller::begin(Stream next, const void *written, std::byte *workspace) {
  stream = next;
  table = static_cast<const std::byte *>(written);
  if (!errands.empty())
    algebra->begin(stream, workspace);
}

void Caller::runBefore(size_t launch, size_t limit) {
  for (; done < limit && errands[done].before == launch; ++done)
    run(errands[done]);
}

std::span<std::byte *const>
Caller::getBases(const Errand::Member &member) const {
  return {reinterpret_cast<std::byte *const *>(table + member.addresses),
          member.job->plan->buffers.size()};
}

void Caller::download(const Errand &errand) {
  auto *values = static_cast<float *>(mirror.get());
  values[0] = 0;
  if (overflow)
    gpu.driver.memcpyDtoHAsync(values, overflow, sizeof(float), stream);
  if (const std::optional<size_t> scalars = errand.call->scalars)
    for (size_t i = 0; i < errand.members.size(); ++i)
      gpu.driver.memcpyDtoHAsync(
          values + findScalars(errand, i),
          getBases(errand.members[i])[*scalars],
          errand.plan->buffers[*scalars].slots * sizeof(float), stream);
  gpu.driver.streamSynchronize(stream);
}

void Caller::run(const Errand &errand) {
  if (errand.waits)
    download(errand);
  const auto *values = static_cast<const float *>(mirror.get());
  if (errand.conditional && values[0] != 0)
    return;
  const std::optional<size_t> guard = errand.call->guard;
  for (size_t i = 0; i < errand.members.size(); ++i) {
    const Errand::Member &member = errand.members[i];
    const LibraryCall call(*member.job, *errand.call, getBases(member),
                           member.tensors);
    if (const auto [to, from, bytes] = call.fallback; bytes > 0)
      gpu.driver.memcpyDtoDAsync(to, from, bytes, stream);
    if (!guard || values[findScalars(errand, i) + *guard] != 0)
      algebra->run(call.routine);
  }
}

} // namespace fusestep::runtime::cuda
