#include "runtime/cpu/algebra/Tridiagonal.h"

#include "runtime/cpu/algebra/Vectors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

namespace fusestep::runtime::cpu {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();

/// Eigenvalues that are sought at once, to keep the dividers busy.
using Batch = std::array<double, padding>;

/// How many eigenvalues exceed each bound: by Sylvester's law, as many as there
/// are positive pivots once the bound is taken from the diagonal.
FUSESTEP_CLONE_FOR_CPUS
void countAbove(const double *diagonal, const double *offDiagonal,
                int64_t order, const Batch &bounds, Batch &result) {
  constexpr double leastPivot = 1e-200;
  Batch counts{}, pivots;
  pivots.fill(1);
  for (int64_t i = 0; i < order; ++i) {
    const double square = i > 0 ? offDiagonal[i - 1] * offDiagonal[i - 1] : 0;
    for (int64_t j = 0; j < padding; ++j) {
      const double pivot = diagonal[i] - bounds[j] - square / pivots[j];
      pivots[j] = std::abs(pivot) < leastPivot ? -leastPivot : pivot;
      counts[j] += pivots[j] > 0 ? 1 : 0;
    }
  }
  result = counts;
}

} // namespace

Tridiagonal::Tridiagonal(int64_t order, int64_t wanted, Workspace &room)
    : diagonal(room.take<double>(order)), offDiagonal(room.take<double>(order)),
      order(order), wanted(wanted), values(room.take<double>(pad(wanted))),
      steps(room.take<Step>(order)) {}

void Tridiagonal::findGreatest(double *vectors) {
  offDiagonal[order - 1] = 0;
  findValues();
  const double greatest = std::max(values[0], 1.0 / order);
  const int64_t length = pad(order);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
  std::minstd_rand random;

  for (int64_t k = 0, neighbour = 0; k < wanted; ++k) {
    // Vectors whose values are further apart come out orthogonal unaided.
    while (values[neighbour] - values[k] > 1e-6 * greatest)
      ++neighbour;
    double *vector = vectors + k * length;
    const auto orthonormalize = [&] {
      for (int64_t other = neighbour; other < k; ++other)
        subtractAlong(vectors + other * length, 1, vector, 0, length);
      const double scale = 1 / std::sqrt(dot(vector, vector, 0, length));
      for (int64_t i = 0; i < order; ++i)
        vector[i] *= scale;
    };

    std::generate_n(vector, order, [&] { return random() * 0x1p-30 - 1; });
    std::fill(vector + order, vector + length, 0);
    // A shift just beside a repeated value amplifies all of its vectors alike,
    // so that those already found do not drown the rest.
    factor(values[k] + 4 * epsilon * greatest, epsilon * greatest);
    for (int round = 0; round < 3; ++round) {
      solve(vector);
      orthonormalize();
    }
    // Once is not enough where most of the vector cancelled.
    orthonormalize();
  }
}

void Tridiagonal::findValues() {
  for (int64_t first = 0; first < wanted; first += padding) {
    // Each value lies within twice `reach` of its middle.
    Batch middles, counts;
    middles.fill(0.5);
    for (int halvings = 2; std::ldexp(order, -halvings) > epsilon / 4;
         ++halvings) {
      const double reach = std::ldexp(1, -halvings);
      countAbove(diagonal, offDiagonal, order, middles, counts);
      for (int64_t j = 0; j < padding; ++j)
        middles[j] += counts[j] > first + j ? reach : -reach;
    }
    std::ranges::copy(middles, values + first);
  }
}

void Tridiagonal::factor(double shift, double leastPivot) {
  // What is left of the row in hand.
  std::array<double, 3> row{diagonal[0] - shift, offDiagonal[0], 0};
  for (int64_t i = 0; i < order; ++i) {
    std::array<double, 3> next{};
    if (i + 1 < order)
      next = {offDiagonal[i], diagonal[i + 1] - shift, offDiagonal[i + 1]};
    const bool swapped =
        std::abs(next[0]) > std::max(std::abs(row[0]), leastPivot);
    if (swapped)
      std::swap(row, next);
    const double inverse =
        1 / std::copysign(std::max(std::abs(row[0]), leastPivot), row[0]);
    const double multiplier = next[0] * inverse;
    steps[i] = {swapped, multiplier, inverse, row[1], row[2]};
    row = {next[1] - multiplier * row[1], next[2] - multiplier * row[2], 0};
  }
}

void Tridiagonal::solve(double *vector) const {
  for (int64_t i = 0; i + 1 < order; ++i) {
    if (steps[i].swapped)
      std::swap(vector[i], vector[i + 1]);
    vector[i + 1] -= steps[i].multiplier * vector[i];
  }
  double second = 0, third = 0;
  for (int64_t i = order - 1; i >= 0; --i) {
    const Step &step = steps[i];
    vector[i] = (vector[i] - step.third * third - step.second * second) *
                step.inversePivot;
    third = std::exchange(second, vector[i]);
  }
}

} // namespace fusestep::runtime::cpu
