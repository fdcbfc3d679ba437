// Stacks of matrices in f64, and the plainest way to do each thing to them.

#ifndef FUSESTEP_INTERPRETER_ARRAY_H
#define FUSESTEP_INTERPRETER_ARRAY_H

#include <cstdint>
#include <span>
#include <vector>

namespace fusestep::interpreter {

struct Shape {
  /// A tensor's last two axes are its matrices; with fewer it is one row.
  static Shape of(std::span<const int64_t> axes);

  [[nodiscard]] int64_t size() const { return matrices * rows * columns; }
  bool operator==(const Shape &) const = default;

  int64_t matrices = 1;
  int64_t rows = 1;
  int64_t columns = 1;
};

/// An axis of length 1 stands for one of any length.
struct Array {
  explicit Array(Shape shape = {}, double value = 0)
      : shape(shape), values(shape.size(), value) {}

  [[nodiscard]] int64_t index(int64_t m, int64_t r, int64_t c) const {
    const auto within = [](int64_t i, int64_t n) { return n == 1 ? 0 : i; };
    return (within(m, shape.matrices) * shape.rows + within(r, shape.rows)) *
               shape.columns +
           within(c, shape.columns);
  }
  double &at(int64_t m, int64_t r, int64_t c) { return values[index(m, r, c)]; }
  [[nodiscard]] double at(int64_t m, int64_t r, int64_t c) const {
    return values[index(m, r, c)];
  }

  Shape shape;
  /// In row-major order.
  std::vector<double> values;
};

/// Calls `visit(matrix, row, column)` for each element, in order.
template <typename Visit> void forEach(Shape shape, Visit visit) {
  for (int64_t m = 0; m < shape.matrices; ++m)
    for (int64_t r = 0; r < shape.rows; ++r)
      for (int64_t c = 0; c < shape.columns; ++c)
        visit(m, r, c);
}

Array broadcast(const Array &x, Shape shape);
Array transpose(const Array &x);
Array multiply(const Array &left, const Array &right);

/// The left singular vectors of the greatest values, as many as `old` has
/// columns, each with its entry of largest magnitude positive. A matrix that is
/// not finite keeps the `old` ones.
Array findLeading(const Array &x, Array old);

/// A binary floating-point type.
struct Real {
  [[nodiscard]] double epsilon() const;
  /// Between the two numbers round a finite `x`.
  [[nodiscard]] double getSpacing(double x) const;
  /// To nearest, ties to even.
  [[nodiscard]] double round(double x) const;

  int exponentBits;
  int fractionBits;
};

inline constexpr Real f64 = {11, 52};
inline constexpr Real f32 = {8, 23};
inline constexpr Real bf16 = {8, 7};
inline constexpr Real f16 = {5, 10};

} // namespace fusestep::interpreter

#endif // FUSESTEP_INTERPRETER_ARRAY_H
