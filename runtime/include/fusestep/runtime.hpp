// The runtime, for C++: ownership and exceptions round runtime.h, which
// documents each call.

#ifndef FUSESTEP_RUNTIME_HPP
#define FUSESTEP_RUNTIME_HPP

#include "fusestep/runtime.h"

#include <initializer_list>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace fusestep {

class Error : public std::runtime_error {
public:
  Error(fusestep_status status, const char *message)
      : std::runtime_error(message), code(status) {}

  [[nodiscard]] fusestep_status status() const { return code; }

private:
  fusestep_status code;
};

/// Throws if a call of the C API has failed.
inline void check(fusestep_status status) {
  if (status != FUSESTEP_OK)
    throw Error(status, fusestep_last_error());
}

/// A view of the caller's memory.
class Tensor {
public:
  /// `strides` are in elements; without them the order is row-major.
  Tensor(void *data, fusestep_dtype dtype, std::vector<int64_t> shape,
         std::vector<int64_t> strides = {})
      : data(data), dtype(dtype), shape(std::move(shape)),
        strides(std::move(strides)) {
    if (!this->strides.empty() && this->strides.size() != this->shape.size())
      throw Error(FUSESTEP_INVALID, "expected one stride for each axis");
  }

  /// One axis of f32.
  explicit Tensor(std::span<float> values)
      : Tensor(values.data(), FUSESTEP_F32, {std::ssize(values)}) {}

  /// The same view, of memory on a GPU.
  [[nodiscard]] Tensor onGpu(int32_t index) const {
    Tensor view = *this;
    view.device = {FUSESTEP_CUDA, index};
    return view;
  }

  /// Valid as long as this view.
  [[nodiscard]] fusestep_tensor describe() const {
    return {data,
            dtype,
            static_cast<int32_t>(shape.size()),
            shape.data(),
            strides.empty() ? nullptr : strides.data(),
            device};
  }

private:
  void *data;
  fusestep_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  fusestep_device device{};
};

class Rule {
public:
  /// Takes ownership.
  explicit Rule(fusestep_rule *rule) : handle(rule, fusestep_rule_release) {}

  [[nodiscard]] const fusestep_rule *get() const { return handle.get(); }

private:
  std::shared_ptr<fusestep_rule> handle;
};

class Optimizer {
public:
  explicit Optimizer(const Rule &rule) {
    fusestep_optimizer *optimizer = nullptr;
    check(fusestep_optimizer_create(rule.get(), &optimizer));
    handle.reset(optimizer);
  }

  [[nodiscard]] fusestep_optimizer *get() const { return handle.get(); }

  size_t addGroup() {
    size_t group = 0;
    check(fusestep_add_group(get(), &group));
    return group;
  }

  void setHyper(size_t group, const char *name,
                std::span<const double> values) {
    check(fusestep_set_hyper(get(), group, name, values.data(), values.size()));
  }
  void setHyper(size_t group, const char *name,
                std::initializer_list<double> values) {
    setHyper(group, name, std::span(values));
  }
  void setHyper(size_t group, const char *name, double value) {
    setHyper(group, name, std::span(&value, 1));
  }

  void bindHyper(size_t group, const char *name, const Tensor &value) {
    const fusestep_tensor tensor = value.describe();
    check(fusestep_bind_hyper(get(), group, name, &tensor));
  }

  void setOption(size_t group, const char *name, int64_t value) {
    check(fusestep_set_option(get(), group, name, value));
  }

  /// For all state, unless `state` names one.
  void setStateFormat(size_t group, const char *format,
                      const char *state = nullptr) {
    check(fusestep_set_state_format(get(), group, state, format));
  }

  size_t addParam(size_t group, const Tensor &weight,
                  const char *name = nullptr) {
    const fusestep_tensor tensor = weight.describe();
    size_t param = 0;
    check(fusestep_add_param(get(), group, name, &tensor, &param));
    return param;
  }

  void bind(size_t param, const char *buffer, const Tensor &view) {
    const fusestep_tensor tensor = view.describe();
    check(fusestep_bind(get(), param, buffer, &tensor));
  }
  void unbind(size_t param, const char *buffer) {
    check(fusestep_bind(get(), param, buffer, nullptr));
  }

  std::span<const fusestep_state> stateLayout(size_t param) {
    const fusestep_state *states = nullptr;
    size_t count = 0;
    check(fusestep_state_layout(get(), param, &states, &count));
    return {states, count};
  }

  std::span<const fusestep_state> groupStateLayout(size_t group) {
    const fusestep_state *states = nullptr;
    size_t count = 0;
    check(fusestep_group_state_layout(get(), group, &states, &count));
    return {states, count};
  }

  void bindGroup(size_t group, const char *name, const Tensor &view) {
    const fusestep_tensor tensor = view.describe();
    check(fusestep_bind_group(get(), group, name, &tensor));
  }

  /// Either may be null.
  void setLossScale(const Tensor *scale, const Tensor *overflow) {
    const auto first = scale ? scale->describe() : fusestep_tensor{};
    const auto second = overflow ? overflow->describe() : fusestep_tensor{};
    check(fusestep_set_loss_scale(get(), scale ? &first : nullptr,
                                  overflow ? &second : nullptr));
  }

  void setThreads(int32_t threads, fusestep_parallel parallel = nullptr,
                  void *context = nullptr) {
    check(fusestep_set_threads(get(), threads, parallel, context));
  }

  void setStream(int32_t gpu, void *stream) {
    check(fusestep_set_stream(get(), gpu, stream));
  }

  void prepare() { check(fusestep_prepare(get())); }
  void step() { check(fusestep_step(get())); }
  void stepParam(size_t param) { check(fusestep_step_param(get(), param)); }

  void save(const std::string &path) {
    check(fusestep_save(get(), path.c_str()));
  }
  void restore(const std::string &path) {
    check(fusestep_restore(get(), path.c_str()));
  }

private:
  struct Destroy {
    void operator()(fusestep_optimizer *optimizer) const {
      fusestep_optimizer_destroy(optimizer);
    }
  };

  std::unique_ptr<fusestep_optimizer, Destroy> handle;
};

} // namespace fusestep

#endif // FUSESTEP_RUNTIME_HPP
