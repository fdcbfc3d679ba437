// Turns a step's work into launches, and the table that they read.

#ifndef FUSESTEP_RUNTIME_CUDA_AGENDA_H
#define FUSESTEP_RUNTIME_CUDA_AGENDA_H

#include "runtime/cuda/Batches.h"
#include "runtime/cuda/Table.h"

#include <map>

namespace fusestep::runtime::cuda {

class Agenda {
public:
  /// Its name is in pieces that last as long as the plan.
  struct Kernel {
    auto operator<=>(const Kernel &) const = default;

    const void *image;
    std::string_view stem, suffix;
    bool strided;
  };

  struct Launch {
    Kernel kernel;
    int64_t blocks;
    /// The offset of its argument in the table.
    size_t argument;
    /// Paged state to bring in first.
    std::vector<const Tensor *> prefetches;
  };

  /// One library call, for each of a batch's jobs that has elements.
  struct Errand {
    struct Member {
      const Job *job;
      /// The offset in the table of its buffers' addresses.
      size_t addresses;
      /// The call covers so many jobs, this and those that follow it.
      int64_t tensors = 1;
    };

    /// The number of the launch that follows it.
    size_t before;
    const Plan *plan;
    const Plan::Call *call;
    std::vector<Member> members;
    /// The host decides whether to make it, by its guard or the overflow flag.
    bool conditional;
    /// It must first download those, since no earlier errand's copy serves.
    bool waits;
  };

  /// The launches and errands up to the end of a segment, before its poolings.
  struct End {
    size_t launches, errands;
  };

  void build(const Work &work);

  /// In the order in which they must run.
  [[nodiscard]] std::span<const Launch> getLaunches() const { return launches; }
  [[nodiscard]] std::span<const Errand> getErrands() const { return errands; }
  [[nodiscard]] std::span<const End> getEnds() const { return ends; }
  [[nodiscard]] const Table &getTable() const { return table; }

private:
  using Place = Table::Place;

  Place addHypers(const Group &settings);
  Place addLayouts(const Job &job);
  void linkBuffer(Place at, const Job &job, size_t index, Place &room);
  Place addJobs(const Batch &batch, Place room);

  void addLaunch(const Kernel &kernel, int64_t blocks, Place items,
                 size_t count);
  void addPass(const Batch &batch, Place jobs, const Plan::Phase &loop,
               Pass pass);
  void addErrand(const Batch &batch, Place jobs, const Plan::Call &call);
  void addPhases(const Batch &batch, Place jobs,
                 std::span<const Plan::Phase> phases);
  void addPoolings(const Work &work, size_t segment);

  Table table;
  std::vector<Launch> launches;
  std::vector<Errand> errands;
  std::vector<End> ends;

  // Of the work that is being laid out.
  const float *overflow = nullptr;
  /// Tensors may share calls. With shards, ranks would form different stacks,
  /// which could round differently and part the replicas among them.
  bool stacks = false;
  std::map<const Group *, Place> hypers;
  std::vector<table::i64> firstBlocks;
  /// The call for which the host has downloaded scalars that still hold.
  const Plan::Call *downloaded = nullptr;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_AGENDA_H
