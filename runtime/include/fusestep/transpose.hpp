// Shared by the runtime and the Python package. Like abi.h, it is private.

#ifndef FUSESTEP_TRANSPOSE_HPP
#define FUSESTEP_TRANSPOSE_HPP

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace fusestep {

/// By default, the bytes that every supported CPU shuffles at once.
template <typename T, int Bytes = 16> struct Lanes {
  using Vector [[gnu::vector_size(Bytes)]] = T;
  static constexpr int count = Bytes / sizeof(T);

  static Lanes load(const T *source) {
    Lanes lanes;
    std::memcpy(&lanes.vector, source, sizeof(Vector));
    return lanes;
  }

  void store(T *target) const { std::memcpy(target, &vector, sizeof(Vector)); }

  /// Takes turns with `other`, through the first or the second half of each.
  template <int Half> Lanes zip(Lanes other) const {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return Lanes{__builtin_shufflevector(
          vector, other.vector, (Half * count / 2 + I / 2 + I % 2 * count)...)};
    }(std::make_integer_sequence<int, count>());
  }

  Vector vector;
};

/// Copies a matrix of `rows` by `columns` to its transpose. Strides are between
/// rows, and in elements. It is inlined, to take on its caller's instruction
/// set.
template <typename T, int Bytes = 16>
[[gnu::always_inline]] inline void
transpose(const T *source, int64_t sourceStride, T *target,
          int64_t targetStride, int64_t rows, int64_t columns) {
  using Row = Lanes<T, Bytes>;
  constexpr int side = Row::count;
  const auto turnSquare = [&](int64_t row,
                              int64_t column) __attribute__((always_inline)) {
    std::array<Row, side> square;
    for (int i = 0; i < side; ++i)
      square[i] = Row::load(source + (row + i) * sourceStride + column);
    for (int round = 1; round < side; round *= 2) {
      const auto last = square;
      for (int i = 0; i < side; i += 2) {
        square[i] = last[i / 2].template zip<0>(last[(i + side) / 2]);
        square[i + 1] = last[i / 2].template zip<1>(last[(i + side) / 2]);
      }
    }
    for (int i = 0; i < side; ++i)
      square[i].store(target + (column + i) * targetStride + row);
  };

  // A band of rows fills whole cache lines of the target.
  constexpr int64_t band = 64 / sizeof(T);
  const int64_t height = rows - rows % side, width = columns - columns % side;
  for (int64_t top = 0; top < height; top += band)
    for (int64_t column = 0; column < width; column += side)
      for (int64_t row = top; row < std::min(top + band, height); row += side)
        turnSquare(row, column);
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = row < height ? width : 0; column < columns; ++column)
      std::memcpy(target + column * targetStride + row,
                  source + row * sourceStride + column, sizeof(T));
}

} // namespace fusestep

#endif // FUSESTEP_TRANSPOSE_HPP
