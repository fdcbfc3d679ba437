#include "interpreter/Array.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusestep::interpreter {
namespace {

using Vector = std::vector<double>;

double dot(const Vector &a, const Vector &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Hestenes' one-sided Jacobi method: rotates pairs of vectors until all are
/// orthogonal. Each is then a singular vector times its singular value.
void orthogonalize(std::vector<Vector> &vectors) {
  double total = 0;
  for (const Vector &vector : vectors)
    total += dot(vector, vector);
  for (bool rotated = true; rotated;) {
    rotated = false;
    for (auto a = vectors.begin(); a != vectors.end(); ++a)
      for (auto b = a + 1; b != vectors.end(); ++b) {
        const double across = dot(*a, *b);
        if (std::fabs(across) <= 1e-15 * total)
          continue;
        const double angle =
            std::atan(2 * across / (dot(*a, *a) - dot(*b, *b))) / 2;
        const double cosine = std::cos(angle);
        const double sine = std::sin(angle);
        for (size_t i = 0; i < a->size(); ++i) {
          const double first = (*a)[i];
          (*a)[i] = cosine * first + sine * (*b)[i];
          (*b)[i] = cosine * (*b)[i] - sine * first;
        }
        rotated = true;
      }
  }
}

} // namespace

Shape Shape::of(std::span<const int64_t> axes) {
  Shape shape;
  for (const int64_t length : axes)
    shape = {shape.matrices * shape.rows, shape.columns, length};
  return shape;
}

Array broadcast(const Array &x, Shape shape) {
  if (x.shape == shape)
    return x;
  Array result(shape);
  auto next = result.values.begin();
  forEach(shape, [&](auto... place) { *next++ = x.at(place...); });
  return result;
}

Array transpose(const Array &x) {
  Array result({x.shape.matrices, x.shape.columns, x.shape.rows});
  forEach(x.shape, [&](int64_t m, int64_t r, int64_t c) {
    result.at(m, c, r) = x.at(m, r, c);
  });
  return result;
}

Array multiply(const Array &left, const Array &right) {
  Array result({left.shape.matrices, left.shape.rows, right.shape.columns});
  forEach(left.shape, [&](int64_t m, int64_t r, int64_t k) {
    const double factor = left.at(m, r, k);
    const double *from = &right.values[right.index(m, k, 0)];
    double *to = &result.at(m, r, 0);
    for (int64_t c = 0; c < result.shape.columns; ++c)
      to[c] += factor * from[c];
  });
  return result;
}

Array findLeading(const Array &x, Array old) {
  const auto [matrices, rows, columns] = x.shape;
  for (int64_t m = 0; m < matrices; ++m) {
    std::vector<Vector> vectors(columns, Vector(rows));
    bool finite = true;
    forEach({1, rows, columns}, [&](int64_t, int64_t r, int64_t c) {
      vectors[c][r] = x.at(m, r, c);
      finite &= std::isfinite(vectors[c][r]);
    });
    if (!finite)
      continue;
    orthogonalize(vectors);
    std::ranges::sort(vectors, std::greater(),
                      [](const Vector &v) { return dot(v, v); });
    for (int64_t c = 0; c < std::min(old.shape.columns, columns); ++c) {
      const Vector &vector = vectors[c];
      const double largest =
          std::ranges::max(vector, {}, [](double v) { return std::fabs(v); });
      const double norm =
          std::copysign(std::sqrt(dot(vector, vector)), largest);
      for (int64_t r = 0; r < rows; ++r)
        old.at(m, r, c) =
            norm == 0 ? static_cast<double>(r == c) : vector[r] / norm;
    }
  }
  return old;
}

double Real::epsilon() const { return std::ldexp(1, -fractionBits); }

double Real::getSpacing(double x) const {
  const int least = 2 - (1 << (exponentBits - 1));
  return std::ldexp(epsilon(), std::max(std::ilogb(x), least));
}

double Real::round(double x) const {
  if (fractionBits == f32.fractionBits)
    return static_cast<float>(x);
  if (x == 0 || !std::isfinite(x))
    return x;
  const int bias = (1 << (exponentBits - 1)) - 1;
  const double spacing = getSpacing(x);
  const double rounded = std::nearbyint(x / spacing) * spacing;
  return std::ilogb(rounded) > bias ? std::copysign(HUGE_VAL, x) : rounded;
}

} // namespace fusestep::interpreter
