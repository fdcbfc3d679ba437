// A view of typed memory.

#ifndef FUSESTEP_RUNTIME_CORE_TENSOR_H
#define FUSESTEP_RUNTIME_CORE_TENSOR_H

#include "fusestep/runtime.h"

#include <boost/container/small_vector.hpp>

#include <cstddef>
#include <string>
#include <string_view>

inline bool operator==(fusestep_device a, fusestep_device b) {
  return a.kind == b.kind && a.index == b.index;
}

namespace fusestep::runtime {

inline constexpr int32_t maxRank = 64;

using Shape = boost::container::small_vector<int64_t, 4>;

std::string formatShape(const Shape &shape);

std::string formatDevice(fusestep_device device);

/// The dialect's name for the type.
std::string_view getName(fusestep_dtype dtype);
fusestep_dtype parseDtype(std::string_view name);
int64_t getSize(fusestep_dtype dtype);

struct Tensor {
  Tensor() = default;
  /// Checks the descriptor, but not its address; see setData.
  explicit Tensor(const fusestep_tensor &descriptor);
  /// In row-major order, with no memory yet.
  Tensor(fusestep_dtype dtype, const Shape &shape);

  /// Whether `descriptor` differs from this at most in its address.
  [[nodiscard]] bool hasLayout(const fusestep_tensor &descriptor) const;
  void setData(void *address);

  [[nodiscard]] fusestep_tensor describe() const;
  /// Such as "f32 [2, 3]".
  [[nodiscard]] std::string formatType() const;

  [[nodiscard]] bool isOnGpu() const { return device.kind == FUSESTEP_CUDA; }
  [[nodiscard]] int64_t countBytes() const { return elements * getSize(dtype); }

  /// Whether each element is sure to have an address of its own.
  [[nodiscard]] bool isDisjoint() const;
  /// Whether the elements fill an interval, in some order of the axes.
  [[nodiscard]] bool isDense() const;
  /// Whether the same index is at the same offset in both.
  [[nodiscard]] bool hasOrderOf(const Tensor &other) const;
  /// The first address that an element takes, and one past the last.
  [[nodiscard]] std::pair<std::byte *, std::byte *> getBounds() const;

  std::byte *data = nullptr;
  fusestep_dtype dtype = FUSESTEP_F32;
  fusestep_device device{};
  Shape shape;
  Shape strides;
  int64_t elements = 1;
  /// Row-major with no gaps.
  bool contiguous = true;
  /// In CUDA's managed memory.
  bool managed = false;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_TENSOR_H
