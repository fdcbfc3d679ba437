// A step's work, checked and ready for a back end.

#ifndef FUSESTEP_RUNTIME_CORE_JOB_H
#define FUSESTEP_RUNTIME_CORE_JOB_H

#include "runtime/core/Group.h"

#include <array>

namespace fusestep::runtime {

/// The buffer with the role Facts.
using Facts = std::array<int64_t, FUSESTEP_FACTS>;

struct Job;

/// Brings a job's tensors to the host from a GPU, for one segment at a time.
class Stager {
public:
  /// Announces a visit, for these phases. Visits are made in the same order.
  virtual void book(const Job &job, std::span<const Plan::Phase> phases) = 0;
  // These begin and end the next visit.
  virtual void fetch() = 0;
  virtual void send() = 0;

protected:
  ~Stager() = default;
};

/// Runs between the segments of a device's work, in the order of its stream.
class Interlude {
public:
  /// Comes before all of the work.
  virtual void open() = 0;
  /// Comes after this segment of every job.
  virtual void follow(size_t segment) = 0;

protected:
  ~Interlude() = default;
};

/// One parameter's share of a step.
struct Job {
  [[nodiscard]] bool prefetches(const Tensor &tensor) const {
    return tensor.managed && settings->isPaged(elements);
  }

  /// What a phase that loops goes over; see `optim.phase`.
  [[nodiscard]] Grid getGrid(Plan::Kind kind, Plan::Space space = {}) const;
  /// The values in a buffer that the back end provides.
  [[nodiscard]] int64_t count(const Plan::Buffer &buffer) const;
  /// The items after which a phase's blocks and bytes start afresh, or zero.
  [[nodiscard]] int64_t countSlice(const Plan::Phase &phase) const;
  [[nodiscard]] std::span<const Plan::Phase> getPhases(size_t segment) const {
    return segment < segments.size() ? segments[segment].phases
                                     : std::span<const Plan::Phase>();
  }

  const Plan *plan;
  const Group *settings;
  size_t group;

  // By default a job only checks the plan's requirements.

  /// One for each of the plan's buffers; null for those that the back end
  /// provides: the step, hyperparameters, facts, scalars, scratch and totals.
  /// Only those of extent Element or Block can have strides.
  std::span<const Tensor *const> tensors{}; // NOLINT(*-redundant-member-init)
  /// The plan's, with gaps where they must line up with other jobs'.
  std::span<const Plan::Segment> segments = plan->segments;
  const Outline *outline = nullptr;
  /// Only the first phase runs: the whole weight is empty, or another rank's.
  bool idle = true;
  /// Of what this rank steps, which is nothing in an empty shard.
  Grid shape{};
  int64_t elements = 0;
  /// A block or byte would otherwise run on into a shard's next slice.
  bool ragged = false;
  /// One rank steps its matrices whole, in this turn.
  bool lent = false;
  size_t turn = 0;
  /// Where the job is a piece of a tensor, the number of its first element.
  /// Only a local plan can be run in pieces.
  int64_t origin = 0;
  Facts facts{};
  /// The step count, on the device that runs the plan.
  int64_t *counter = nullptr;
  /// On the host, the number of this step for this parameter.
  int64_t step = 1;
  /// All tensors can be walked in the order of their memory.
  bool flat = true;
  /// They can in a phase with no totals, whose order of addition would change.
  bool dense = true;
  /// The weight shares memory with another, so they must take turns.
  bool exclusive = false;
  /// Unless null, the host can reach its tensors only during a visit.
  Stager *stager = nullptr;
};

/// One gather, for one group or for all. The addresses are of the very slots,
/// on the device that does the work.
struct Pooling {
  /// It follows this segment of every job.
  size_t segment;
  Plan::Combine combine;
  /// In parameter order; never empty.
  std::vector<const double *> shares;
  std::vector<double *> results;
};

/// All that one device does in a step: segment 0 of every job, the poolings
/// that follow it, segment 1 of those that have one, and so on. Then each of
/// `closings` runs its plan's closing phase; it has only its group's tensors.
/// There may be poolings and closings with no jobs.
struct Work {
  [[nodiscard]] bool empty() const {
    return jobs.empty() && poolings.empty() && closings.empty();
  }
  void clear() {
    jobs.clear();
    poolings.clear();
    closings.clear();
    overflow = nullptr;
    interlude = nullptr;
  }

  std::vector<Job> jobs;
  /// In the order of their segments.
  std::vector<Pooling> poolings;
  std::vector<Job> closings;
  /// On a GPU: unless null, nothing may be written if this is not zero, step
  /// counts included.
  const float *overflow = nullptr;
  /// Null unless the work needs other ranks.
  Interlude *interlude = nullptr;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_JOB_H
