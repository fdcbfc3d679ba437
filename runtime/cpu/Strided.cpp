#include "runtime/cpu/Strided.h"

#include <array>
#include <cstring>
#include <utility>

namespace fusestep::runtime::cpu {
namespace {

/// Evenly spaced elements; the stride is in bytes.
template <typename Byte> struct Run {
  Byte *data;
  int64_t stride;
};

template <int64_t Size>
void copyEach(Run<std::byte> to, Run<const std::byte> from, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to.data + (i * to.stride), from.data + (i * from.stride), Size);
}

void copy(Run<std::byte> to, Run<const std::byte> from, int64_t count,
          int64_t size) {
  if (to.stride == size && from.stride == size)
    std::memcpy(to.data, from.data, count * size);
  else if (size == 1)
    copyEach<1>(to, from, count);
  else if (size == 2)
    copyEach<2>(to, from, count);
  else if (size == 4)
    copyEach<4>(to, from, count);
  else
    copyEach<8>(to, from, count);
}

/// Calls `visit(run, done, length)` for each stretch along the last axis.
template <typename Visit>
void forEachRun(const Tensor &tensor, int64_t first, int64_t count,
                const Visit &visit) {
  const int64_t size = getSize(tensor.dtype);
  if (count == 0)
    return;
  if (tensor.contiguous) {
    visit(Run<std::byte>{tensor.data + (first * size), size}, 0, count);
    return;
  }
  // The index of the next element, which moves on like an odometer.
  const size_t last = tensor.shape.size() - 1;
  std::array<int64_t, maxRank> index; // NOLINT(*-member-init)
  int64_t offset = 0;
  for (size_t axis = last + 1; axis-- > 0; first /= tensor.shape[axis]) {
    index[axis] = first % tensor.shape[axis];
    offset += index[axis] * tensor.strides[axis];
  }
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = std::min(count - done, tensor.shape[last] - index[last]);
    visit(Run<std::byte>{tensor.data + (offset * size),
                         tensor.strides[last] * size},
          done, length);
    offset -= std::exchange(index[last], 0) * tensor.strides[last];
    for (size_t axis = last; axis-- > 0;) {
      offset += tensor.strides[axis];
      if (++index[axis] < tensor.shape[axis])
        break;
      offset -= std::exchange(index[axis], 0) * tensor.strides[axis];
    }
  }
}

} // namespace

void gather(const Tensor &from, int64_t first, int64_t count, std::byte *to) {
  const int64_t size = getSize(from.dtype);
  forEachRun(from, first, count, [&](auto run, int64_t done, int64_t length) {
    copy({to + (done * size), size}, {run.data, run.stride}, length, size);
  });
}

void scatter(const Tensor &to, int64_t first, int64_t count,
             const std::byte *from) {
  const int64_t size = getSize(to.dtype);
  forEachRun(to, first, count, [&](auto run, int64_t done, int64_t length) {
    copy(run, {from + (done * size), size}, length, size);
  });
}

void fillZero(const Tensor &tensor) {
  static constexpr std::array<std::byte, 8> zero{};
  forEachRun(tensor, 0, tensor.elements,
             [&](auto run, int64_t, int64_t length) {
               copy(run, {zero.data(), 0}, length, getSize(tensor.dtype));
             });
}

} // namespace fusestep::runtime::cpu
