#include "runtime/cpu/algebra/Reflections.h"

#include "runtime/cpu/algebra/Vectors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace fusestep::runtime::cpu {
namespace {

/// A sweep over fewer columns is over before other threads would be of help.
constexpr int64_t leastSharedOrder = 1024;

/// For four columns from `first`, and from their square on the diagonal down:
/// subtracts v w' + w v', and adds to `image` their share of the matrix times
/// u.
FUSESTEP_CLONE_FOR_CPUS
void sweepColumns(double *matrix, int64_t stride, int64_t first,
                  const double *v, const double *w, const double *u,
                  double *image) {
  const Quad vs = asQuad(v + first), ws = asQuad(w + first);
  const Quad us = asQuad(u + first), before = asQuad(image + first);
  std::array<Dots, 4> dots{};
  for (int64_t i = first; i < stride; i += 4) {
    const Quad vi = asQuad(v + i), wi = asQuad(w + i), ui = asQuad(u + i);
    Quad sum = asQuad(image + i);
    for (int j = 0; j < 4; ++j) {
      Quad &stored = asQuad(matrix + (first + j) * stride + i);
      const Quad entry = stored - vi * ws[j] - wi * vs[j];
      stored = entry;
      sum += entry * us[j];
      dots[j].parts += entry * ui;
    }
    asQuad(image + i) = sum;
  }
  // The dots stand for the upper triangle, and already include the square.
  for (int j = 0; j < 4; ++j)
    image[first + j] = before[j] + dots[j].addUp();
}

} // namespace

Reflections::Reflections(int64_t order, int32_t threads, Workspace &room)
    : order(order), stride(pad(order)),
      mostParts(order > leastSharedOrder ? threads : 1),
      matrix(room.take<double>(stride * stride)),
      weights(room.take<double>(order)), v(room.take<double>(stride)),
      w(room.take<double>(stride)), u(room.take<double>(stride)),
      images(room.take<double>(mostParts * stride)) {}

void Reflections::reduce(double trace, const Team &team, Tridiagonal &result) {
  spread(trace > 0 ? 1 / trace : 0);
  std::fill_n(v, stride, 0);
  std::fill_n(w, stride, 0);
  for (int64_t k = 0;; ++k) {
    double *column = getColumn(k);
    for (int64_t i = k; i < order; ++i)
      column[i] -= v[i] * w[k] + w[i] * v[k];
    result.diagonal[k] = column[k];
    if (k == order - 1)
      return;
    result.offDiagonal[k] = choose(k);
    sweep(k, team);
  }
}

/// Pads the columns, the last first so that none lands on another.
void Reflections::spread(double scale) {
  std::fill(getColumn(order), getColumn(stride), 0);
  for (int64_t k = order - 1; k >= 0; --k) {
    double *column = getColumn(k);
    std::memmove(column, matrix + k * order, order * sizeof(double));
    std::fill(column + order, column + stride, 0);
    for (int64_t i = 0; i < order; ++i)
      column[i] *= scale;
  }
}

double Reflections::choose(int64_t index) {
  double *column = getColumn(index);
  const double head = column[index + 1];
  std::fill_n(column, index + 2, 0);
  const double rest = dot(column, column, index, stride);
  // Far below the rounding errors; reflecting such remnants would underflow.
  if (rest < 1e-60) {
    weights[index] = 0;
    return head;
  }
  const double length = std::copysign(std::sqrt(head * head + rest), head);
  column[index + 1] = head + length;
  weights[index] = 1 / (length * (head + length));
  return -length;
}

/// Applies the last reflection and prepares the next in one pass.
void Reflections::sweep(int64_t index, const Team &team) {
  // Sweeps go by fours. Zeros leave the finished columns among them unchanged.
  v[index] = w[index] = 0;
  const int64_t live = index + 1, first = live / 4 * 4;
  std::copy_n(getColumn(index), stride, u);

  const auto sweepPart = [&](int64_t part, int64_t parts) {
    double *image = images + part * stride;
    std::fill(image + first, image + stride, 0);
    for (int64_t j = first + 4 * part; j < order; j += 4 * parts)
      sweepColumns(matrix, stride, j, v, w, u, image);
  };
  if (order - live < leastSharedOrder) {
    sweepPart(0, 1);
  } else {
    team.share(mostParts,
               [&](int64_t part, int32_t) { sweepPart(part, mostParts); });
    for (int32_t part = 1; part < mostParts; ++part)
      for (int64_t i = live; i < order; ++i)
        images[i] += images[part * stride + i];
  }

  const double weight = weights[index];
  std::fill_n(images, live, 0);
  const double along = weight / 2 * dot(images, u, live, stride);
  for (int64_t i = live; i < order; ++i) {
    v[i] = u[i];
    w[i] = weight * (images[i] - along * u[i]);
  }
}

void Reflections::undo(double *vectors, int64_t count, const Team &team) const {
  // A few vectors at a time share each reflection's trip from memory.
  constexpr int64_t few = 8;
  team.share((count + few - 1) / few, [&](int64_t task, int32_t) {
    for (int64_t k = order - 2; k >= 0; --k)
      for (int64_t i = task * few; i < std::min((task + 1) * few, count); ++i)
        subtractAlong(getColumn(k), weights[k], vectors + i * stride, k + 1,
                      stride);
  });
}

} // namespace fusestep::runtime::cpu
