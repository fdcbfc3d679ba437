// What the runtime's tests share.

#ifndef FUSESTEP_TEST_RUNTIME_SUPPORT_H
#define FUSESTEP_TEST_RUNTIME_SUPPORT_H

#include "fusestep/compiler.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <filesystem>
#include <functional>

namespace fusestep::test {

using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;
using Bytes = std::string;

int64_t countElements(const Shape &shape);
int64_t getSize(fusestep_dtype dtype);
Shape getShape(const fusestep_tensor &tensor);

/// Repeatable numbers of both signs, from 1/16 to 1 in magnitude.
Floats makeNoise(int64_t count, uint64_t seed);

/// Rounds to nearest, ties to even.
Bytes encode(const Floats &values, fusestep_dtype dtype);

/// A contiguous tensor and its memory, zero at first.
struct Buffer {
  Buffer(fusestep_dtype dtype, Shape shape);
  /// One axis.
  static Buffer holding(const Floats &values,
                        fusestep_dtype dtype = FUSESTEP_F32);

  void assign(const Floats &values);
  [[nodiscard]] Floats getValues() const;
  [[nodiscard]] Bytes getBytes() const {
    return {memory.begin(), memory.end()};
  }
  [[nodiscard]] Tensor view() { return {memory.data(), dtype, shape}; }

  fusestep_dtype dtype;
  Shape shape;
  std::vector<char> memory;
};

struct Variant {
  const char *rule = "adamw";
  const char *format = "f32";
  fusestep_dtype dtype = FUSESTEP_F32;
  bool clipped = false;
  bool stochastic = false;
  int64_t master = FUSESTEP_NO_MASTER;
};

/// Names a parameterized test.
void PrintTo(const Variant &variant, std::ostream *out);

/// Each rule, weight type and format at least once.
std::vector<Variant> getSampleVariants();

/// Each kind of reduction and each transformation at least once. The first has
/// state for its group.
std::vector<Variant> getPhasedVariants();

/// An optimizer whose group 0 quantizes tensors of any size, with its buffers.
/// Two that are built alike get the same weights and gradients.
struct Model {
  explicit Model(const Variant &variant, const std::vector<Shape> &shapes = {});
  Model(const Rule &rule, const Variant &variant,
        const std::vector<Shape> &shapes);

  void add(const Shape &shape, size_t group = 0);
  void drawGradients();
  /// Steps with new gradients each time.
  void train(int steps);
  /// Binds zeros of the model's own as all of a parameter's state.
  void ownState(size_t param);
  /// The weights, their state, and then that of group 0.
  Bytes getBytes();

  Optimizer optimizer;
  fusestep_dtype dtype;
  std::deque<Buffer> weights, grads, states;
  uint64_t draws = 0;
};

/// State that has no memory yet reads as zeros. It must be contiguous.
Buffer readState(Optimizer &optimizer, size_t param, std::string_view name);
Bytes readAllState(Optimizer &optimizer, size_t param);
int64_t readStepCount(Optimizer &optimizer, size_t param);
double readGroupState(Optimizer &optimizer, size_t group,
                      std::string_view name);

testing::AssertionResult sameBits(const Bytes &actual, const Bytes &expected);

/// Whether `action` throws with this status and a message that holds `text`.
testing::AssertionResult fails(const std::function<void()> &action,
                               const std::string &text,
                               fusestep_status status = FUSESTEP_INVALID);

/// Whether `action` returns true in a forked process, without hanging.
testing::AssertionResult holdsInChild(const std::function<bool()> &action);

/// A directory for the running test alone, empty when it began.
std::filesystem::path getScratch();
Bytes readFile(const std::filesystem::path &path);
void writeFile(const std::filesystem::path &path, const Bytes &bytes);
Rule loadSpec(const std::string &text);

/// Address space that faults until part of it is opened.
class Reservation {
public:
  explicit Reservation(int64_t bytes);
  Reservation(const Reservation &) = delete;
  Reservation &operator=(const Reservation &) = delete;
  ~Reservation();

  /// Sets the protection of the pages that these bytes touch.
  char *open(int64_t offset, int64_t bytes, int protection);

  char *base;

private:
  int64_t size;
};

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RUNTIME_SUPPORT_H
