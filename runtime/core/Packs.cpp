#include "runtime/core/Packs.h"

#include "fusestep/cuda_table.h"
#include "runtime/core/Error.h"
#include "runtime/cpu/Combine.h"

namespace fusestep::runtime {
namespace {

/// A total's length on the first holder, whose part is the largest.
int64_t countMost(Job job, const Plan::Buffer &total) {
  const Shard &shard = *job.outline->shard;
  job.shape =
      job.outline->getGrid(shard.getBox(shard.whole, shard.getAll(), 0).shape);
  return job.count(total);
}

} // namespace

void verifyCollective(int32_t result) {
  if (result != 0)
    throw Error(FUSESTEP_SYSTEM, "a collective failed part way through a step");
}

const Tensor *Packs::add(const Job &job, size_t buffer, size_t segment) {
  const Plan::Buffer &total = job.plan->buffers[buffer];
  Pack wanted = {segment, {}, total.dtype, total.combine, job.lent};
  const Cuts crossed = job.outline->findDivisions(total.across);
  const std::vector<fusestep_cut> &cuts = job.outline->shard->cuts;
  for (size_t i = 0; i < cuts.size(); ++i)
    if ((crossed >> i & 1) != 0)
      wanted.teams.push_back(cuts[i].team);

  const auto getKey = [](const Pack &pack) {
    return std::tie(pack.segment, pack.teams, pack.dtype, pack.combine,
                    pack.lent);
  };
  const auto found = std::ranges::find(packs, getKey(wanted), getKey);
  Pack &pack = found != packs.end() ? *found : packs.emplace_back(wanted);
  const Tensor &tensor =
      pack.totals
          .emplace_back(Tensor(total.dtype, {job.count(total)}), pack.bytes)
          .first;
  pack.bytes += table::pad(countMost(job, total) * getSize(total.dtype));
  const auto skips = [&](const Plan::Phase &phase) {
    return phase.loops() && std::ranges::count(phase.totals, buffer) > 0 &&
           job.getGrid(phase.kind, phase.space).countItems() == 0;
  };
  if (tensor.elements > 0 && std::ranges::any_of(job.plan->phases, skips))
    pack.gaps.push_back(&tensor);
  return &tensor;
}

size_t Packs::countBytes() const {
  size_t bytes = 0;
  for (const Pack &pack : packs)
    bytes += pack.bytes;
  return bytes;
}

void Packs::place(std::byte *memory, fusestep_device device) {
  for (Pack &pack : packs) {
    pack.all = Tensor(pack.dtype,
                      {static_cast<int64_t>(pack.bytes) / getSize(pack.dtype)});
    pack.all.data = memory;
    pack.all.device = device;
    for (auto &[total, offset] : pack.totals) {
      total.data = memory + offset;
      total.device = device;
    }
    memory += pack.bytes;
  }
}

void Packs::combine(size_t segment, const fusestep_collectives &host) const {
  for (const Pack &pack : packs) {
    if (pack.segment != segment || pack.bytes == 0)
      continue;
    for (const Tensor *gap : pack.gaps) {
      const fusestep_tensor tensor = gap->describe();
      verifyCollective(
          host.fill(host.context, &tensor, cpu::getIdentity(pack.combine)));
    }
    const fusestep_tensor all = pack.all.describe();
    for (const int32_t team : pack.teams)
      verifyCollective(
          host.all_reduce(host.context, &all,
                          static_cast<fusestep_combine>(pack.combine), team));
  }
}

} // namespace fusestep::runtime
