#include "runtime/cpu/Strided.h"

#include "fusestep/transpose.hpp"

#include <boost/container/static_vector.hpp>

#include <array>
#include <cstring>

namespace fusestep::runtime::cpu {
namespace {

/// Rows of evenly spaced elements; the strides are in bytes.
template <typename Byte> struct Sheet {
  Byte *data;
  int64_t down, across;
};

struct Size {
  int64_t rows, columns;
};

template <typename T>
void copyAs(Sheet<std::byte> to, Sheet<const std::byte> from, Size size) {
  constexpr int64_t unit = sizeof(T);
  const auto *source = reinterpret_cast<const T *>(from.data);
  auto *target = reinterpret_cast<T *>(to.data);
  const bool aligned = (reinterpret_cast<uintptr_t>(source) |
                        reinterpret_cast<uintptr_t>(target)) %
                           unit ==
                       0;
  if (to.across == unit && from.across == unit)
    for (int64_t row = 0; row < size.rows; ++row)
      std::memcpy(to.data + (row * to.down), from.data + (row * from.down),
                  size.columns * unit);
  else if (aligned && to.across == unit && from.down == unit)
    transpose(source, from.across / unit, target, to.down / unit, size.columns,
              size.rows);
  else if (aligned && to.down == unit && from.across == unit)
    transpose(source, from.down / unit, target, to.across / unit, size.rows,
              size.columns);
  else
    for (int64_t row = 0; row < size.rows; ++row)
      for (int64_t column = 0; column < size.columns; ++column)
        std::memcpy(to.data + (row * to.down) + (column * to.across),
                    from.data + (row * from.down) + (column * from.across),
                    unit);
}

void copy(Sheet<std::byte> to, Sheet<const std::byte> from, Size size,
          int64_t unit) {
  if (unit == 1)
    copyAs<uint8_t>(to, from, size);
  else if (unit == 2)
    copyAs<uint16_t>(to, from, size);
  else if (unit == 4)
    copyAs<uint32_t>(to, from, size);
  else
    copyAs<uint64_t>(to, from, size);
}

struct Axis {
  /// The stride is in bytes.
  int64_t length, stride;
};

using Axes = boost::container::static_vector<Axis, maxRank>;

/// The fewest that lay the elements out alike, but at least two. The last comes
/// first. For channels-last, they are the window and then the channels.
Axes mergeAxes(const Tensor &tensor) {
  Axes axes;
  for (size_t i = tensor.shape.size(); i-- > 0;) {
    if (tensor.shape[i] == 1)
      continue;
    const Axis next = {tensor.shape[i],
                       tensor.strides[i] * getSize(tensor.dtype)};
    if (!axes.empty() && next.stride == axes.back().length * axes.back().stride)
      axes.back().length *= next.length;
    else
      axes.push_back(next);
  }
  axes.resize(std::max<size_t>(axes.size(), 2), {1, 0});
  return axes;
}

/// Calls `visit(sheet, done, size)` for each run of whole rows, and for each
/// part of a row.
void forEachSheet(const Tensor &tensor, int64_t first, int64_t count,
                  const auto &visit) {
  if (count == 0)
    return;
  const Axes axes = mergeAxes(tensor);
  const auto [width, across] = axes[0];
  const auto [height, down] = axes[1];
  for (int64_t done = 0; done < count;) {
    int64_t rest = first + done;
    const int64_t column = rest % width;
    const int64_t row = rest / width % height;
    std::byte *corner = tensor.data;
    for (const auto [length, stride] : axes) {
      corner += rest % length * stride;
      rest /= length;
    }
    const int64_t columns = std::min(count - done, width - column);
    const int64_t rows =
        columns < width ? 1 : std::min((count - done) / width, height - row);
    visit(Sheet<std::byte>{corner, down, across}, done, Size{rows, columns});
    done += rows * columns;
  }
}

} // namespace

void gather(const Tensor &from, int64_t first, int64_t count, std::byte *to) {
  const int64_t unit = getSize(from.dtype);
  forEachSheet(from, first, count, [&](auto sheet, int64_t done, Size size) {
    copy({to + (done * unit), size.columns * unit, unit},
         {sheet.data, sheet.down, sheet.across}, size, unit);
  });
}

void scatter(const Tensor &to, int64_t first, int64_t count,
             const std::byte *from) {
  const int64_t unit = getSize(to.dtype);
  forEachSheet(to, first, count, [&](auto sheet, int64_t done, Size size) {
    copy(sheet, {from + (done * unit), size.columns * unit, unit}, size, unit);
  });
}

void fillZero(const Tensor &tensor) {
  static constexpr std::array<std::byte, 8> zero{};
  forEachSheet(tensor, 0, tensor.elements, [&](auto sheet, int64_t, Size size) {
    copy(sheet, {zero.data(), 0, 0}, size, getSize(tensor.dtype));
  });
}

} // namespace fusestep::runtime::cpu
