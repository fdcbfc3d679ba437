#include "runtime/cpu/algebra/SingularVectors.h"

#include "fusestep/transpose.hpp"
#include "runtime/cpu/algebra/Orthonormalizer.h"
#include "runtime/cpu/algebra/Products.h"
#include "runtime/cpu/algebra/Reflections.h"
#include "runtime/cpu/algebra/Vectors.h"

#include <cmath>
#include <span>

namespace fusestep::runtime::cpu {
namespace {

Matrices pick(Matrices matrices, int64_t index) {
  matrices.data = static_cast<float *>(matrices.data) +
                  index * matrices.rows * matrices.columns;
  matrices.count = 1;
  return matrices;
}

/// Finds one basis. A Gram matrix squares the condition number, so it is summed
/// and solved in f64. That leaves it more accurate than an SVD in f32, and no
/// f32 overflows or underflows in it.
class BasisFinder {
public:
  BasisFinder(const Leading &call, int64_t index, int32_t threads,
              Workspace &room)
      : source(pick(call.source, index)), basis(pick(call.basis, index)),
        height(source.getHeight()), order(std::min(height, source.getWidth())),
        rank(basis.getWidth()), reflections(order, threads, room),
        tridiagonal(order, rank, room),
        eigenvectors(room.take<double>(rank * pad(order))),
        narrowed(room.take<float>(rank * order)), images(rank, height, room),
        rest(room) {}

  static size_t measure(const Leading &call, const Team &team) {
    Workspace room;
    const BasisFinder finder(call, 0, team.getSize(), room);
    return room.getUsed() + std::max({measureRoom(finder.getGram(), team),
                                      measureRoom(finder.getImages(), team),
                                      finder.images.measureRest(team)});
  }

  void find(const Team &team) {
    compute(getGram(), team, rest);
    // Every element's square is in it.
    const double trace = getTrace();
    if (!std::isfinite(trace))
      return;
    reflections.reduce(trace, team, tridiagonal);
    tridiagonal.findGreatest(eigenvectors);
    reflections.undo(eigenvectors, rank, team);
    narrowEigenvectors(trace);
    if (!isTall()) {
      store(narrowed);
      return;
    }
    // Rounding leaks the greater vectors into the images of the lesser.
    compute(getImages(), team, rest);
    store(images.run(team, rest));
  }

private:
  /// The eigenvectors are then the right singular vectors, not the left.
  [[nodiscard]] bool isTall() const { return height > order; }

  [[nodiscard]] Product getGram() const {
    return describeGram(isTall() ? flip(source) : source,
                        describe(reflections.getMatrix(), order, order));
  }

  /// The source takes each right vector to a multiple of its left one.
  [[nodiscard]] Product getImages() const {
    return describeProduct(describe(narrowed, rank, order), flip(source),
                           images.getVectors());
  }

  [[nodiscard]] double getTrace() const {
    double trace = 0;
    for (int64_t i = 0; i < order; ++i)
      trace += reflections.getMatrix()[i * (order + 1)];
    return trace;
  }

  void narrowEigenvectors(double trace) {
    // Keeps both the vectors and their images well inside f32's range.
    double scale = 1;
    if (isTall() && trace > 0)
      scale = std::ldexp(1, std::clamp(-std::ilogb(trace) / 2, -96, 120));
    for (int64_t i = 0; i < rank; ++i) {
      const double *vector = eigenvectors + i * pad(order);
      std::transform(vector, vector + order, narrowed + i * order,
                     [=](double value) { return value * scale; });
    }
  }

  void store(float *vectors) {
    for (int64_t i = 0; i < rank; ++i) {
      const std::span vector(vectors + i * height, height);
      if (std::ranges::max(vector, {}, [](float x) { return std::abs(x); }) < 0)
        std::ranges::transform(vector, vector.begin(), std::negate());
    }
    auto *target = static_cast<float *>(basis.data);
    if (basis.transposed)
      std::copy_n(vectors, rank * height, target);
    else
      transpose(vectors, height, target, rank, rank, height);
  }

  Matrices source, basis;
  int64_t height, order, rank;
  Reflections reflections;
  Tridiagonal tridiagonal;
  double *eigenvectors;
  float *narrowed;
  Orthonormalizer images;
  Workspace rest;
};

/// Threads take a whole matrix each where a workspace for each stays small.
bool isStackOfSmall(const Matrices &source) {
  return source.count > 1 && source.rows * source.columns <= 1 << 20;
}

} // namespace

size_t measureRoom(const Leading &call, const Team &team) {
  const Matrices &source = call.source;
  if (!isStackOfSmall(source))
    return BasisFinder::measure(call, team);
  return team.countMembers(source.count) *
         BasisFinder::measure(call, Team(team.libraries, 1));
}

void compute(const Leading &call, const Team &team, Workspace room) {
  if (isStackOfSmall(call.source)) {
    const Team alone(team.libraries, 1);
    const size_t bytes = BasisFinder::measure(call, alone);
    team.share(call.source.count, [&](int64_t index, int32_t member) {
      Workspace own = room.skip(member, bytes);
      BasisFinder(call, index, 1, own).find(alone);
    });
    return;
  }
  for (int64_t index = 0; index < call.source.count; ++index) {
    Workspace whole = room;
    BasisFinder(call, index, team.getSize(), whole).find(team);
  }
}

} // namespace fusestep::runtime::cpu
