#include "runtime/cuda/Table.h"

#include "fusestep/cuda_table.h"

#include <algorithm>
#include <bit>

namespace fusestep::runtime::cuda {
namespace {

/// Paged state comes in and is used a part at a time, as it may not all fit.
constexpr int64_t maxPagedBytes = int64_t{256} << 20;

int64_t toWord(const void *address) {
  return reinterpret_cast<int64_t>(address);
}

bool needsStrides(const Job &job) {
  return !job.flat ||
         std::ranges::any_of(job.tensors, [](const Tensor *tensor) {
           return tensor && toWord(tensor->data) % FUSESTEP_CUDA_ALIGNMENT != 0;
         });
}

} // namespace

/// Batches within a wave may run in any order; waves keep theirs.
void Table::group(std::span<const Job> jobs) {
  size_t wave = 0;
  int64_t pagedBytes = 0;
  for (const Job &job : jobs) {
    if (job.exclusive || pagedBytes >= maxPagedBytes) {
      wave = batches.size();
      pagedBytes = 0;
    }
    for (const Tensor *tensor : job.tensors)
      pagedBytes +=
          tensor && job.prefetches(*tensor) ? tensor->countBytes() : 0;

    const bool strided = needsStrides(job);
    const auto batch = std::find_if(
        batches.begin() + wave, batches.end(), [&](const Batch &b) {
          return b.plan == job.plan && b.strided == strided;
        });
    if (batch == batches.end())
      batches.push_back({job.plan, strided, {&job}});
    else
      batch->jobs.push_back(&job);
  }
}

size_t Table::reserve(size_t count) {
  words.resize(words.size() + count);
  return words.size() - count;
}

void Table::link(size_t from, size_t to) {
  words[from] = static_cast<int64_t>(to * sizeof(int64_t));
  links.push_back(from);
}

size_t Table::addHypers(const Group &settings) {
  const auto [place, fresh] = hypers.try_emplace(&settings, words.size());
  for (size_t slot = 0; fresh && slot < settings.getHypers().size(); ++slot) {
    if (const Tensor *bound = settings.getBoundHyper(slot))
      words.insert(words.end(),
                   {bound->dtype == FUSESTEP_F32 ? FUSESTEP_HYPER_AT_F32
                                                 : FUSESTEP_HYPER_AT_F64,
                    toWord(bound->data)});
    else
      words.insert(words.end(),
                   {FUSESTEP_HYPER_VALUE,
                    std::bit_cast<int64_t>(settings.getHypers()[slot])});
  }
  return place->second;
}

size_t Table::addLayouts(const Job &job) {
  const size_t list = reserve(job.tensors.size());
  for (size_t i = 0; i < job.tensors.size(); ++i) {
    const Tensor *tensor = job.tensors[i];
    if (job.flat || !tensor || tensor->contiguous)
      continue;
    link(list + i, words.size());
    words.push_back(std::ssize(tensor->shape));
    for (size_t axis = tensor->shape.size(); axis-- > 0;)
      words.insert(words.end(), {tensor->shape[axis], tensor->strides[axis]});
  }
  return list;
}

void Table::layOut(Batch &batch) {
  const Plan &plan = *batch.plan;
  const size_t jobWords = FUSESTEP_JOB_WORDS + plan.buffers.size();
  batch.header =
      reserve(FUSESTEP_HEADER_WORDS + (batch.jobs.size() * jobWords));
  words[batch.header + FUSESTEP_HEADER_JOBS] = std::ssize(batch.jobs);

  size_t at = batch.header + FUSESTEP_HEADER_WORDS;
  for (const Job *job : batch.jobs) {
    words[at + FUSESTEP_JOB_FIRST_CHUNK] = batch.chunks;
    words[at + FUSESTEP_JOB_ELEMENTS] = job->elements;
    words[at + FUSESTEP_JOB_COUNTER] = toWord(job->counter);
    batch.chunks +=
        (job->elements + FUSESTEP_CUDA_CHUNK - 1) / FUSESTEP_CUDA_CHUNK;
    if (batch.strided)
      link(at + FUSESTEP_JOB_LAYOUTS, addLayouts(*job));

    at += FUSESTEP_JOB_WORDS;
    for (size_t i = 0; i < plan.buffers.size(); ++i, ++at) {
      if (plan.buffers[i].role == Plan::Role::Hypers)
        link(at, addHypers(*job->settings));
      else if (plan.buffers[i].role == Plan::Role::Scalars)
        link(at, reserve((plan.buffers[i].slots + 1) / 2));
      else
        words[at] = toWord(job->tensors[i] ? job->tensors[i]->data
                                           : static_cast<void *>(job->counter));
    }
  }
}

void Table::build(std::span<const Job> jobs) {
  batches.clear();
  words.clear();
  links.clear();
  hypers.clear();
  group(jobs);
  for (Batch &batch : batches)
    layOut(batch);
}

void Table::write(void *to, const void *base) const {
  auto *copy = static_cast<int64_t *>(to);
  std::ranges::copy(words, copy);
  for (const size_t at : links)
    copy[at] += toWord(base);
}

} // namespace fusestep::runtime::cuda
