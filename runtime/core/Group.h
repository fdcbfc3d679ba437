// The settings that a group of parameters shares.

#ifndef FUSESTEP_RUNTIME_CORE_GROUP_H
#define FUSESTEP_RUNTIME_CORE_GROUP_H

#include "runtime/core/Rule.h"
#include "runtime/core/Tensor.h"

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

  /// Every hyperparameter's value, by slot.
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

  /// The options, and the formats that this weight's state takes, as settings
  /// for the compiler.
  [[nodiscard]] std::vector<std::string> getVariant(const Tensor &weight) const;

  /// The format that this weight's state takes; empty if no state has the name.
  [[nodiscard]] std::string_view getFormat(std::string_view state,
                                           const Tensor &weight) const;

  /// Changes with any option or format.
  [[nodiscard]] uint64_t getRevision() const { return revision; }

private:
  [[nodiscard]] std::string_view resolve(std::string_view format,
                                         const Tensor &weight) const;

  const Rule *rule;
  std::vector<double> hypers;
  std::map<size_t, Tensor> boundHypers;
  std::vector<bool> options;
  bool paged = false;
  bool offloaded = false;
  std::vector<std::string> formats;
  int64_t minQuantizedSize = 4096;
  uint64_t revision = 1;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_GROUP_H
