// A rule's signature, and the plans that its provider has supplied so far.

#ifndef FUSESTEP_RUNTIME_CORE_RULE_H
#define FUSESTEP_RUNTIME_CORE_RULE_H

#include "runtime/core/Plan.h"

#include <map>
#include <memory>
#include <mutex>
#include <set>

namespace fusestep::runtime {

class Rule {
public:
  struct Hyper {
    std::string name;
    /// Its place among a group's values.
    size_t slot;
    /// NaN for a member that is optional.
    std::vector<double> defaults;
    double low, high;
    bool lowOpen, highOpen;
  };
  struct Option {
    std::string name;
    int64_t byDefault;
    bool isSwitch;
  };
  struct State {
    std::string name;
    bool precise;
  };
  struct Format {
    std::string name;
    bool quantized;
  };

  using Owner = std::unique_ptr<void, void (*)(void *)>;

  /// `self` holds `provider.self`.
  Rule(const fusestep_provider &provider, Owner self);

  /// The plan for these settings, which lasts as long as the rule.
  const Plan &getPlan(const std::vector<std::string> &settings) const;

  std::string signature;
  std::string name;
  /// The spec's, and then max_grad_norm.
  std::vector<Hyper> hypers;
  std::vector<Option> options;
  std::vector<State> states;
  std::vector<Format> formats;
  /// The names of those that it asks for.
  std::set<std::string> traits;
  bool callsLibrary = false;

private:
  Owner self;
  decltype(fusestep_provider::specialize) specialize;
  mutable std::mutex mutex;
  mutable std::map<std::vector<std::string>, const Plan *> variants;
  /// By the provider's text, which variants may share.
  mutable std::map<const char *, Plan> plans;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_RULE_H
