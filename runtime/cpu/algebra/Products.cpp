#include "runtime/cpu/algebra/Products.h"

#include "fusestep/clones.hpp"
#include "fusestep/transpose.hpp"
#include "runtime/cpu/algebra/Tiling.h"

#include <bit>

namespace fusestep::runtime::cpu {
namespace {

using blas::Bf16;

/// Operands that must be widened are multiplied in slices of this depth.
constexpr int64_t sliceDepth = 256;

float widen(float value) { return value; }
float widen(Bf16 value) { return std::bit_cast<float>(uint32_t{value} << 16); }

void assign(float &to, float value) { to = value; }

/// To the nearest, and ties to even. A NaN must not carry into its exponent.
void assign(Bf16 &to, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  to = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// `addend` may be null, or the result.
template <typename T>
[[gnu::always_inline]] inline void finish(float alpha, const float *sums,
                                          float beta, const T *addend,
                                          T *result, int64_t length) {
  if (!addend)
    for (int64_t i = 0; i < length; ++i)
      assign(result[i], alpha * sums[i]);
  else if (addend == result) // Apart, or it would not be vectorized.
    for (int64_t i = 0; i < length; ++i)
      assign(result[i], alpha * sums[i] + beta * widen(result[i]));
  else
    for (int64_t i = 0; i < length; ++i)
      assign(result[i], alpha * sums[i] + beta * widen(addend[i]));
}

// A template cannot be cloned.
FUSESTEP_CLONE_FOR_CPUS
void finishRow(float alpha, const float *sums, float beta, const Bf16 *addend,
               Bf16 *result, int64_t length) {
  finish(alpha, sums, beta, addend, result, length);
}

FUSESTEP_CLONE_FOR_CPUS
void finishRow(float alpha, const float *sums, float beta, const float *addend,
               float *result, int64_t length) {
  finish(alpha, sums, beta, addend, result, length);
}

/// Part of a row-major matrix. Its coordinates count after any transposition.
template <typename T> struct View {
  View(T *data, int64_t stride, bool transposed = false)
      : data(data), stride(stride), transposed(transposed) {}
  View(const Matrices &matrices, int64_t index)
      : View(static_cast<T *>(matrices.data) +
                 index * matrices.rows * matrices.columns,
             matrices.columns, matrices.transposed) {}

  [[nodiscard]] View from(int64_t row, int64_t column) const {
    if (transposed)
      std::swap(row, column);
    return {data + row * stride + column, stride, transposed};
  }

  /// As stored.
  T *operator[](int64_t row) const { return data + row * stride; }

  T *data;
  int64_t stride;
  bool transposed;
};

FUSESTEP_CLONE_FOR_CPUS
void widenRow(const Bf16 *narrow, int64_t length, float *wide) {
  for (int64_t i = 0; i < length; ++i)
    wide[i] = widen(narrow[i]);
}

FUSESTEP_CLONE_FOR_CPUS
void widenRow(const float *narrow, int64_t length, double *wide) {
  for (int64_t i = 0; i < length; ++i)
    wide[i] = narrow[i];
}

template <typename Narrow, typename Wide>
View<Wide> widen(View<Narrow> source, int64_t rows, int64_t columns,
                 Wide *memory) {
  if (source.transposed)
    std::swap(rows, columns);
  const View<Wide> wide(memory, columns, source.transposed);
  for (int64_t row = 0; row < rows; ++row)
    widenRow(source[row], columns, wide[row]);
  return wide;
}

/// One thread's workspace.
struct Scratch {
  Scratch(const Product &call, const Tiling &tiling, Workspace &room) {
    const int64_t depth = std::min(call.left.getWidth(), sliceDepth);
    if (call.left.dtype == FUSESTEP_BF16 || call.result.dtype == FUSESTEP_F64) {
      left = room.take<double>(tiling.height * depth);
      right = room.take<double>(tiling.width * depth);
    }
    if (call.result.dtype == FUSESTEP_BF16 || call.addend)
      sums = room.take<float>(tiling.height * tiling.width);
  }

  static size_t measure(const Product &call, const Tiling &tiling) {
    Workspace room;
    [[maybe_unused]] const Scratch scratch(call, tiling, room);
    return room.getUsed();
  }

  void *left = nullptr, *right = nullptr;
  float *sums = nullptr;
};

/// Makes one tile of one matrix.
struct TileMaker {
  template <typename T> void make() const {
    const View<T> result(call.result, matrix);
    const View<T> corner = result.from(tile.top, tile.left);
    const float beta = call.addend ? *call.beta : 0;
    View<const T> addend(nullptr, corner.stride);
    if (beta != 0)
      addend.data = static_cast<const T *>(call.addend) +
                    (corner.data - static_cast<T *>(call.result.data));
    fill(corner, addend, beta);
    if (call.symmetric)
      mirror(result);
  }

  /// No library rounds its sums to bf16.
  void fill(View<Bf16> result, View<const Bf16> addend, float beta) const {
    fillBySums(result, addend, beta);
  }

  template <typename T>
  void fill(View<T> result, View<const T> addend, float beta) const {
    if constexpr (std::is_same_v<T, float>)
      if (addend.data && !addsWholeSums()) {
        fillBySums(result, addend, beta);
        return;
      }
    if (addend.data && addend.data != result.data)
      for (int64_t row = 0; row < tile.height; ++row)
        std::copy_n(addend[row], tile.width, result[row]);
    accumulate(*call.alpha, beta, result);
  }

  /// A library may add to its result a term at a time, or a block of terms. A
  /// weight would then be rounded again and again, and could lose its whole
  /// step. Tuned ones do so only for narrow results and long sums.
  [[nodiscard]] bool addsWholeSums() const {
    return libraries.tuned && call.left.getWidth() <= 128 &&
           std::min(tile.height, tile.width) >= 16;
  }

  template <typename T>
  void fillBySums(View<T> result, View<const T> addend, float beta) const {
    const View<float> sums(scratch.sums, tile.width);
    accumulate(1, 0, sums);
    for (int64_t row = 0; row < tile.height; ++row)
      finishRow(*call.alpha, sums[row], beta,
                addend.data ? addend[row] : nullptr, result[row], tile.width);
  }

  /// Copies what lies below the strip's square on the diagonal. No tile reads
  /// the places that this writes.
  template <typename T> void mirror(View<T> result) const {
    const int64_t top = std::max(tile.top, tile.left + tile.width);
    if (const int64_t height = tile.top + tile.height - top; height > 0)
      transpose(result.from(top, tile.left).data, result.stride,
                result.from(tile.left, top).data, result.stride, height,
                tile.width);
  }

  void accumulate(float alpha, float beta, View<float> sums) const {
    if (call.left.dtype == FUSESTEP_F32)
      accumulateFrom<float>(libraries.sgemm, alpha, beta, sums);
    else if (libraries.sbgemm)
      accumulateFrom<Bf16>(libraries.sbgemm, alpha, beta, sums);
    else
      accumulateFrom<Bf16>(libraries.sgemm, alpha, beta, sums);
  }

  void accumulate(double alpha, double beta, View<double> sums) const {
    accumulateFrom<float>(libraries.dgemm, alpha, beta, sums);
  }

  /// sums = alpha * left * right + beta * sums, from operands of type `Stored`.
  template <typename Stored, typename Operand, typename Sum>
  void accumulateFrom(blas::Gemm<Operand, Sum> *gemm, Sum alpha, Sum beta,
                      View<Sum> sums) const {
    // Read in column-major order, the matrices say sums' = right' * left'.
    const auto multiply = [&](View<Operand> left, View<Operand> right,
                              blas::Int k) {
      const blas::Int m = tile.width, n = tile.height;
      const blas::Int lda = right.stride, ldb = left.stride, ldc = sums.stride;
      gemm(right.transposed ? "T" : "N", left.transposed ? "T" : "N", &m, &n,
           &k, &alpha, right.data, &lda, left.data, &ldb, &beta, sums.data,
           &ldc, 1, 1);
    };

    const auto left = View<Stored>(call.left, matrix).from(tile.top, 0);
    const auto right = View<Stored>(call.right, matrix).from(0, tile.left);
    const int64_t depth = call.left.getWidth();
    if constexpr (std::is_same_v<Stored, Operand>) {
      multiply(left, right, depth);
    } else {
      for (int64_t k = 0; k < depth; k += sliceDepth, beta = 1) {
        const int64_t slice = std::min(depth - k, sliceDepth);
        multiply(widen(left.from(0, k), tile.height, slice,
                       static_cast<Operand *>(scratch.left)),
                 widen(right.from(k, 0), slice, tile.width,
                       static_cast<Operand *>(scratch.right)),
                 slice);
      }
    }
  }

  const Libraries &libraries;
  const Product &call;
  const Scratch &scratch;
  int64_t matrix;
  Tile tile;
};

} // namespace

size_t measureRoom(const Product &call, const Team &team) {
  const Tiling tiling(call, team.getSize());
  return team.countMembers(call.result.count * tiling.countTiles()) *
         Scratch::measure(call, tiling);
}

void compute(const Product &call, const Team &team, Workspace room) {
  const Tiling tiling(call, team.getSize());
  const size_t bytes = Scratch::measure(call, tiling);
  const int64_t each = tiling.countTiles(), tiles = call.result.count * each;
  const int64_t run = tiling.tilesPerTask;
  team.share(divideUp(tiles, run), [&](int64_t task, int32_t member) {
    Workspace own = room.skip(member, bytes);
    const Scratch scratch(call, tiling, own);
    for (int64_t i = task * run; i < std::min((task + 1) * run, tiles); ++i) {
      const TileMaker maker{team.libraries, call, scratch, i / each,
                            tiling.getTile(i % each)};
      if (maker.tile.height == 0)
        continue;
      if (call.result.dtype == FUSESTEP_BF16)
        maker.make<Bf16>();
      else if (call.result.dtype == FUSESTEP_F32)
        maker.make<float>();
      else
        maker.make<double>();
    }
  });
}

} // namespace fusestep::runtime::cpu
