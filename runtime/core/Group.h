// The settings that a group of parameters shares.

#ifndef FUSESTEP_RUNTIME_CORE_GROUP_H
#define FUSESTEP_RUNTIME_CORE_GROUP_H

#include "runtime/core/Outline.h"
#include "runtime/core/Rule.h"

#include <span>

namespace fusestep::runtime {

/// Each setter checks its whole argument before it changes anything.
class Group {
public:
  explicit Group(const Rule &rule);

  void setHyper(std::string_view name, std::span<const double> values);
  void bindHyper(std::string_view name, Tensor value);
  void setOption(std::string_view name, int64_t value);
  /// For all state if `state` is null.
  void setFormat(const char *state, std::string_view format);

  /// Whether gradients are to be divided by a loss scale, and by what: a
  /// number, or a tensor on a GPU.
  void setUnscaled(bool value);
  void setLossScale(double value, const Tensor *tensor);

  /// Every hyperparameter's value, by slot, and then the loss scale.
  [[nodiscard]] std::span<const double> getHypers() const { return hypers; }

  /// The tensor that stands in for a hyperparameter's value, or null.
  [[nodiscard]] const Tensor *getBoundHyper(size_t slot) const {
    const auto found = boundHypers.find(slot);
    return found == boundHypers.end() ? nullptr : &found->second;
  }
  /// Refuses a step on a device that cannot read those tensors.
  void verifyHypersOn(fusestep_device device) const;

  /// Whether the state of a tensor with so many elements is paged.
  [[nodiscard]] bool isPaged(int64_t elements) const {
    return paged && elements >= 100'000;
  }
  [[nodiscard]] bool isOffloaded() const { return offloaded; }

  [[nodiscard]] uint64_t getSeed() const { return seed; }

  [[nodiscard]] Outline getOutline(const Tensor &weight,
                                   const Shard *shard) const {
    return {weight, shard, flattenFrom};
  }

  /// The settings for the compiler that decide what this weight's state means.
  [[nodiscard]] std::vector<std::string>
  getVariant(const Outline &weight) const;
  /// The other settings that the group decides.
  [[nodiscard]] std::vector<std::string> getTransforms() const;

  /// The format that this weight's state takes; empty if it can take none.
  [[nodiscard]] std::string_view getFormat(std::string_view state,
                                           const Outline &weight) const;

  /// Changes with all that can change a plan.
  [[nodiscard]] uint64_t getRevision() const { return revision; }

private:
  [[nodiscard]] std::string_view resolve(std::string_view format,
                                         const Outline &weight) const;

  void addTraits(const Outline &weight,
                 std::vector<std::string> &settings) const;
  /// Follows a change of hyperparameters.
  void updateClipped();
  bool setCommonOption(std::string_view name, int64_t value);

  const Rule *rule;
  std::vector<double> hypers;
  std::map<size_t, Tensor> boundHypers;
  std::vector<int64_t> options;
  bool clipped = false;
  bool unscaled = false;
  bool stochastic = false;
  int64_t master = FUSESTEP_NO_MASTER;
  uint64_t seed = 0;
  int64_t flattenFrom = 0;
  bool paged = false;
  bool offloaded = false;
  std::vector<std::string> formats;
  int64_t minQuantizedSize = 4096;
  uint64_t revision = 1;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_GROUP_H
