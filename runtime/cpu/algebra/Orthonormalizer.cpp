#include "runtime/cpu/algebra/Orthonormalizer.h"

#include "runtime/core/Error.h"
#include "runtime/cpu/algebra/Products.h"

namespace fusestep::runtime::cpu {
namespace {

/// Enough for LAPACK to reflect in blocks.
blas::Int getWorkLength(blas::Int count) { return 128 * count + 8192; }

void check(const char *routine, blas::Int info) {
  if (info != 0)
    throw Error(FUSESTEP_SYSTEM, "LAPACK's ", routine, " failed with code ",
                info);
}

} // namespace

Orthonormalizer::Orthonormalizer(int64_t count, int64_t length, Workspace &room)
    : count(count), length(length),
      vectors(describe(room.take<float>(count * length), count, length)),
      overlaps(describe(room.take<double>(count * count), count, count)),
      mixer(describe(room.take<float>(count * count), count, count)),
      mixed(describe(room.take<float>(count * length), count, length)),
      inverse(room.take<double>(count * count)),
      weights(room.take<float>(count)),
      work(room.take<float>(getWorkLength(count))) {}

size_t Orthonormalizer::measureRest(const Team &team) const {
  return std::max(measureRoom(getOverlaps(), team),
                  measureRoom(getMixture(), team));
}

// Cholesky's way is all products, which threads can share, but is accurate only
// for vectors that are far from dependent.
float *Orthonormalizer::run(const Team &team, Workspace rest) {
  compute(getOverlaps(), team, rest);
  if (!areNearlyOrthogonal()) {
    reflect(team.libraries);
    return static_cast<float *>(vectors.data);
  }
  findMixer(team.libraries);
  compute(getMixture(), team, rest);
  return static_cast<float *>(mixed.data);
}

Product Orthonormalizer::getOverlaps() const {
  return describeGram(vectors, overlaps);
}

Product Orthonormalizer::getMixture() const {
  return describeProduct(mixer, vectors, mixed);
}

/// Scaled to length 1, such vectors have a condition number below 2.
bool Orthonormalizer::areNearlyOrthogonal() const {
  const auto *dots = static_cast<const double *>(overlaps.data);
  double squaredCosines = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double square = dots[i * count + i];
    // The mixer holds the reciprocal of each length.
    if (square < 1e-60)
      return false;
    for (int64_t j = 0; j < i; ++j) {
      const double dot = dots[i * count + j];
      squaredCosines += dot * dot / (square * dots[j * count + j]);
    }
  }
  return squaredCosines < 0.125;
}

/// With overlaps R' R, the mixer is the inverse of R'. LAPACK's upper triangle
/// is the lower in row-major order.
void Orthonormalizer::findMixer(const Libraries &libraries) {
  const Libraries::Solo solo(libraries);
  auto *factor = static_cast<double *>(overlaps.data);
  blas::Int info = 0;
  libraries.dpotrf("U", &count, factor, &count, &info, 1);
  check("dpotrf", info);

  const int64_t size = int64_t{count} * count;
  for (int64_t i = 0; i < size; ++i)
    inverse[i] = i % (count + 1) == 0;
  const double one = 1;
  libraries.dtrsm("L", "U", "N", "N", &count, &count, &one, factor, &count,
                  inverse, &count, 1, 1, 1, 1);
  std::copy_n(inverse, size, static_cast<float *>(mixer.data));
}

void Orthonormalizer::reflect(const Libraries &libraries) {
  const Libraries::Solo solo(libraries);
  auto *columns = static_cast<float *>(vectors.data);
  const blas::Int workLength = getWorkLength(count);
  blas::Int info = 0;
  libraries.sgeqrf(&length, &count, columns, &length, weights, work,
                   &workLength, &info);
  check("sgeqrf", info);
  libraries.sorgqr(&length, &count, &count, columns, &length, weights, work,
                   &workLength, &info);
  check("sorgqr", info);
}

} // namespace fusestep::runtime::cpu
