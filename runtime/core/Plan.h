// One compiled variant of a rule: its buffers, phases and kernels.

#ifndef FUSESTEP_RUNTIME_CORE_PLAN_H
#define FUSESTEP_RUNTIME_CORE_PLAN_H

#include "fusestep/abi.h"

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusestep::runtime {

/// The dialect's reference describes these, under `optim.buffer`, `optim.phase`
/// and `optim.gather`.
struct Plan {
  // clang-format off
  enum class Role : uint8_t {
    Param, Grad, Copy, State, Step, Hypers, Facts, Scalars, Scratch, Total, Shares, Pools
  };
  enum class Extent : uint8_t { Global, Group, Tensor, Matrix, Row, Column, Block, Element };
  enum class Kind : uint8_t { Scalar, Sweep, Matrices, Rows, Columns, Call, Collective, Pool, Group };
  enum class Combine : uint8_t { Sum, Max, Min, Quantile };
  // clang-format on

  /// Some of a weight's axes, as the rule sees them.
  using Axes = unsigned;
  static constexpr Axes matrixAxis = 1, rowAxis = 2, columnAxis = 4;

  /// The lengths of matrices, each a number or one of the weight's.
  struct Space {
    static constexpr int64_t weightRows = -1;
    static constexpr int64_t weightColumns = -2;

    bool operator==(const Space &) const = default;

    int64_t rows = weightRows;
    int64_t columns = weightColumns;
  };

  struct Buffer {
    /// Whether the back end must find memory for it.
    [[nodiscard]] bool needsRoom() const {
      return role == Role::Scalars || role == Role::Scratch ||
             (role == Role::Total && across == 0);
    }

    [[nodiscard]] bool isPacked() const { return perByte > 1; }

    std::string name;
    Role role;
    /// Bytes, if it is packed.
    fusestep_dtype dtype;
    /// The elements that share a byte, the first lowest; 1 if none do.
    int64_t perByte;
    Extent extent;
    int64_t slots;
    bool read;
    bool written;
    /// For a total: how values go into it.
    Combine combine;
    /// Of its elements or blocks.
    Space space;
    /// For a total: the axes along which shards combine it.
    Axes across;
    /// For what the back end provides: it must outlast a segment.
    bool lasting = false;
    /// It has values for rows, columns or matrices, which only the chain of
    /// loops that makes them needs.
    bool fleeting = false;
  };

  /// Combines a slot of each tensor's shares into a slot of its group's pools.
  struct Gather {
    bool operator==(const Gather &) const = default;

    /// Which of the spec's reductions this is.
    int64_t key;
    Combine combine;
    /// Over all groups that have it, and not just one.
    bool global;
    /// For a quantile the weight and the fraction follow.
    int64_t shareSlot;
    int64_t poolSlot;
  };

  /// See `optim.call`. Without `right`, it finds leading singular vectors.
  struct Call {
    // Buffers.
    size_t left, result;
    std::optional<size_t> right, addend, scalars;
    // Slots of the last.
    std::optional<size_t> alpha, beta, guard;
    /// Left, right and result.
    std::array<bool, 3> transposed;
    bool symmetric;
    /// A product whose factors follow from hyperparameters and lengths alone.
    bool common;
  };

  struct Phase {
    [[nodiscard]] bool loops() const {
      return kind >= Kind::Sweep && kind <= Kind::Columns;
    }

    Kind kind;
    std::string name;
    /// Null in a plan for a GPU, and in the phases that the runtime runs.
    fusestep_kernel kernel;
    std::vector<std::string> requirements;
    // The buffers that it loads, stores and accumulates into.
    std::vector<size_t> loads, stores, totals;
    std::vector<Gather> gathers;
    /// Of a sweep.
    Space space;
    Call call;
    /// It and the phase before are loops, and each matrix may go through both
    /// without waiting for the others.
    bool chained = false;
  };

  /// The phases that each shard can run by itself, up to a pool or collective.
  /// The first segment begins with the scalar phase that counts the step.
  struct Segment {
    std::span<const Phase> phases;
    /// The totals that shards combine next.
    std::span<const size_t> exchanged;
    /// The pools before it, and the collectives since the last of those.
    size_t epoch = 0, round = 0;
  };

  explicit Plan(const fusestep_program &program);
  Plan(const Plan &) = delete;
  Plan &operator=(const Plan &) = delete;

  /// The first and the number of the units of `buffer` that hold `count` items
  /// from `first`, if it follows them or their blocks.
  [[nodiscard]] std::pair<int64_t, int64_t>
  getUnits(const Buffer &buffer, int64_t first, int64_t count) const {
    if (buffer.extent != Extent::Block && !buffer.isPacked())
      return {first, count};
    const int64_t unit = buffer.isPacked() ? buffer.perByte : block;
    return {first / unit, (count + unit - 1) / unit};
  }

  /// Whether each element is stepped by itself or with its block, in one sweep
  /// after the first phase.
  [[nodiscard]] bool isLocal() const {
    return phases.size() == 2 && !hasMatrices;
  }
  /// Whether a tensor's update waits for other tensors.
  [[nodiscard]] bool waitsForPools() const;
  /// Whether it does anything for the group as a whole.
  [[nodiscard]] bool involvesGroup() const { return closing || !pools.empty(); }
  [[nodiscard]] bool poolsLike(const Plan &other) const;

  /// The kernels for a GPU; null in a plan for the CPU.
  const void *image;
  bool hasRequirements = false;
  bool hasFacts = false;
  /// It has calls, or sweeps of another shape than the weight's.
  bool hasMatrices = false;
  /// Whether results depend on the order of elements, which must then be
  /// row-major: it has blocks, bits, rows, columns, calls or random numbers.
  bool ordered = false;
  /// Some phase is chained.
  bool hasChains = false;
  /// Zero in a plan without blocks.
  int64_t block = 0;
  /// A sweep may be cut only at multiples of this.
  int64_t granule = 1;
  std::vector<Buffer> buffers;
  std::vector<Phase> phases;
  std::vector<Segment> segments;
  /// What is pooled at the end of each epoch.
  std::vector<std::span<const Gather>> pools;
  /// The phase of kind Group, which comes last, or null.
  const Phase *closing = nullptr;

private:
  void findSegments();
  void findChains();
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_PLAN_H
