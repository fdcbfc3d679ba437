#include "python/native/TorchGemm.h"

#include "fusestep/clones.hpp"
#include "fusestep/transpose.hpp"
#include "python/native/TorchSymbols.h"

#include <exception>
#include <memory>

namespace fusestep::python {
namespace {

using blas::Bf16;
using blas::Int;

/// at::native::cpublas::brgemm: c = a * b, or c += a * b, in row-major order.
/// With `paired`, the rows of `b` are interleaved two by two.
template <typename T>
using Kernel = void(int64_t m, int64_t n, int64_t k, int64_t lda, int64_t ldb,
                    int64_t ldc, bool add, const T *a, const T *b, float *c,
                    bool paired);

/// The kernels are outside torch's stable ABI, but their names spell out their
/// types. A block of the right operand fills part of the second-level cache:
/// f32 products wait for memory and want long rows, bf16 ones want long sums. A
/// narrower block may be deeper.
template <typename T> struct Traits;
template <> struct Traits<float> {
  static constexpr auto kernel =
      "_ZN2at6native7cpublas6brgemmEllllllbPKfS3_Pfb";
  static constexpr auto mkl = "sgemm_";
  static constexpr bool paired = false;
  static constexpr int64_t blockDepth = 128, blockWidth = 768, mostDepth = 384;
};
template <> struct Traits<Bf16> {
  static constexpr auto kernel =
      "_ZN2at6native7cpublas6brgemmEllllllbPKN3c108BFloat16ES5_Pfb";
  static constexpr auto mkl = "gemm_bf16bf16f32_";
  static constexpr bool paired = true;
  static constexpr int64_t blockDepth = 768, blockWidth = 256, mostDepth = 768;
};

/// The kernel keeps rows of this many sums in registers.
constexpr int64_t panelWidth = 64;
/// The rows of one call, which torch takes some 100 ns to dispatch.
constexpr int64_t bandHeight = 48;
/// The left operand is fetched and turned in whole cache lines, and whole
/// bands.
constexpr int64_t stripHeight = 96;
/// Packing the right operand pays only if more rows than this meet it.
constexpr int64_t mostUnpackedHeight = 192;

int64_t divideUp(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

/// Part of a row-major matrix. Its coordinates count after any transposition.
template <typename T> struct Part {
  [[nodiscard]] Part cut(int64_t row, int64_t column, int64_t mostRows,
                         int64_t mostColumns) const {
    return {at(row, column), stride, transposed,
            std::min(height - row, mostRows),
            std::min(width - column, mostColumns)};
  }

  [[nodiscard]] T *at(int64_t row, int64_t column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }

  T *data;
  int64_t stride;
  bool transposed;
  int64_t height, width;
};

/// Fetches a part a little before each of the kernel's calls, which hide the
/// wait.
class Prefetcher {
public:
  Prefetcher() = default;
  template <typename T>
  Prefetcher(Part<T> part, int64_t calls)
      : row(reinterpret_cast<const char *>(part.data)),
        rows(part.transposed ? part.width : part.height),
        bytes(divideUp((part.transposed ? part.height : part.width) * sizeof(T),
                       line) *
              line),
        stride(part.stride * sizeof(T)),
        share(divideUp(rows * bytes / line, calls)) {}

  void advance() {
    for (int64_t left = share * line; left > 0 && rows > 0;) {
      const int64_t end = std::min(offset + left, bytes);
      left -= end - offset;
      for (int64_t at = offset; at < end; at += line)
        __builtin_prefetch(row + at, 0, 2);
      offset = end;
      if (offset == bytes && --rows > 0) {
        offset = 0;
        row += stride;
      }
    }
  }

private:
  static constexpr int64_t line = 64;

  const char *row = nullptr;
  int64_t rows = 0, bytes = 0, stride = 0, share = 0, offset = 0;
};

/// Copies a transposed part to rows of `stride`.
FUSESTEP_CLONE_FOR_CPUS
void turn(Part<const float> part, float *target, int64_t stride) {
  transpose<float, 64>(part.data, part.stride, target, stride, part.width,
                       part.height);
}

void turn(Part<const Bf16> part, Bf16 *target, int64_t stride) {
  transpose(part.data, part.stride, target, stride, part.width, part.height);
}

FUSESTEP_CLONE_FOR_CPUS
void finishRow(float alpha, const float *sums, float beta, float *row,
               int64_t length) {
  if (beta == 0)
    for (int64_t j = 0; j < length; ++j)
      row[j] = alpha * sums[j];
  else
    for (int64_t j = 0; j < length; ++j)
      row[j] = alpha * sums[j] + beta * row[j];
}

void pack(Part<const float> panel, float *packed) {
  if (panel.transposed)
    turn(panel, packed, panelWidth);
  else
    for (int64_t k = 0; k < panel.height; ++k)
      std::copy_n(panel.at(k, 0), panel.width, packed + k * panelWidth);
}

/// Interleaves the rows two by two, an odd last one with zeros.
void pack(Part<const Bf16> panel, Bf16 *packed) {
  if (panel.transposed && panel.stride % 2 == 0 && panel.height % 2 == 0) {
    // Each pair is already side by side.
    transpose(reinterpret_cast<const uint32_t *>(panel.data), panel.stride / 2,
              reinterpret_cast<uint32_t *>(packed), panelWidth, panel.width,
              panel.height / 2);
    return;
  }
  using Row = Lanes<Bf16>;
  for (int64_t k = 0; k < panel.height; k += 2, packed += 2 * panelWidth) {
    const bool isLone = k + 1 == panel.height;
    int64_t j = 0;
    if (!panel.transposed && !isLone)
      for (; j + Row::count <= panel.width; j += Row::count) {
        const Row even = Row::load(panel.at(k, j));
        const Row odd = Row::load(panel.at(k + 1, j));
        even.zip<0>(odd).store(packed + 2 * j);
        even.zip<1>(odd).store(packed + 2 * j + Row::count);
      }
    for (; j < panel.width; ++j) {
      packed[2 * j] = *panel.at(k, j);
      packed[2 * j + 1] = isLone ? 0 : *panel.at(k + 1, j);
    }
  }
}

/// Cuts a product into the kernel's calls, and lays the operands out for them.
template <typename T> class Feeder : Traits<T> {
  using Traits<T>::paired, Traits<T>::blockDepth, Traits<T>::blockWidth,
      Traits<T>::mostDepth;

public:
  explicit Feeder(Kernel<T> *kernel) : kernel(kernel) {}

  void multiply(float alpha, Part<const T> left, Part<const T> right,
                float beta, Part<float> result) {
    const int64_t most = getDepth(right);
    inPlace = !paired && !right.transposed && left.height <= mostUnpackedHeight;
    const int64_t bands = divideUp(left.height, bandHeight);
    for (int64_t j = 0; j < right.width; j += blockWidth)
      for (int64_t k = 0; k < right.height; k += most) {
        block = right.cut(k, j, most, blockWidth);
        depth = paired ? block.height + block.height % 2 : block.height;
        for (int64_t p = 0; p < block.width && !inPlace; p += panelWidth)
          pack(block.cut(0, p, most, panelWidth), &panels[p * depth]);

        const bool isLast = k + most >= right.height;
        const int64_t calls = divideUp(block.width, panelWidth);
        nextBlock = {};
        if (!isLast)
          nextBlock = {right.cut(k + most, j, most, blockWidth), calls * bands};
        for (int64_t i = 0; i < left.height; i += stripHeight) {
          const auto rows = straighten(left.cut(i, k, stripHeight, most));
          const int64_t own = calls * divideUp(rows.height, bandHeight);
          nextStrip = {};
          if (i + stripHeight < left.height)
            nextStrip = {left.cut(i + stripHeight, k, stripHeight, most), own};
          else if (!isLast)
            nextStrip = {left.cut(0, k + most, stripHeight, most), own};
          for (int64_t b = 0; b < rows.height; b += bandHeight)
            multiplyBand(alpha, rows.cut(b, 0, bandHeight, depth),
                         k == 0 ? beta : 1,
                         result.cut(i + b, j, bandHeight, blockWidth));
        }
      }
  }

private:
  static int64_t getDepth(Part<const T> right) {
    const int64_t width = divideUp(right.width, panelWidth) * panelWidth;
    return std::min(blockDepth * std::max<int64_t>(blockWidth / width, 1),
                    mostDepth);
  }

  /// The kernel reads rows, of the block's depth.
  Part<const T> straighten(Part<const T> rows) {
    if (!rows.transposed && rows.width == depth)
      return rows;
    if (rows.transposed)
      turn(rows, turned.data(), depth);
    for (int64_t i = 0; i < rows.height; ++i) {
      if (!rows.transposed)
        std::copy_n(rows.at(i, 0), rows.width, &turned[i * depth]);
      if (rows.width < depth)
        turned[i * depth + rows.width] = 0;
    }
    return {turned.data(), depth, false, rows.height, depth};
  }

  void multiplyBand(float alpha, Part<const T> band, float beta,
                    Part<float> result) {
    const auto run = [&](float *target, int64_t stride, bool add,
                         Prefetcher ahead) {
      for (int64_t p = 0; p < result.width; p += panelWidth) {
        nextBlock.advance();
        nextStrip.advance();
        ahead.advance();
        kernel(band.height, std::min(result.width - p, panelWidth), depth,
               band.stride, inPlace ? block.stride : panelWidth, stride, add,
               band.data, inPlace ? block.at(0, p) : &panels[p * depth],
               target + p, paired);
      }
    };
    if (alpha == 1 && (beta == 0 || beta == 1)) {
      run(result.data, result.stride, beta == 1, {});
      return;
    }
    run(sums.data(), blockWidth, false,
        {result, divideUp(result.width, panelWidth)});
    for (int64_t i = 0; i < result.height; ++i)
      finishRow(alpha, &sums[i * blockWidth], beta, result.at(i, 0),
                result.width);
  }

  alignas(64) std::array<T, blockDepth * blockWidth> panels;
  alignas(64) std::array<T, stripHeight * mostDepth> turned;
  alignas(64) std::array<float, bandHeight * blockWidth> sums;
  Kernel<T> *kernel;
  Part<const T> block{};
  /// The kernel reads the block where it is, and not from `panels`.
  bool inPlace = false;
  /// Of the block, with any padding.
  int64_t depth = 0;
  Prefetcher nextBlock, nextStrip;
};

template <typename T> struct Routines {
  static const Routines &get() {
    static const Routines found{
        reinterpret_cast<Kernel<T> *>(findInTorch(Traits<T>::kernel)),
        reinterpret_cast<blas::Gemm<T, float> *>(findInTorch(Traits<T>::mkl))};
    return found;
  }

  /// The kernel throws while torch.backends.mkldnn.enabled is false.
  [[nodiscard]] bool isKernelEnabled() const {
    const std::array<T, 2> zeros{};
    float sum = 0;
    try {
      kernel(1, 1, 2, 2, 1, 1, false, zeros.data(), zeros.data(), &sum,
             Traits<T>::paired);
      return true;
    } catch (const std::exception &) {
      return false;
    }
  }

  Kernel<T> *kernel;
  blas::Gemm<T, float> *mkl;
};

template <typename T>
void gemm(const char *transa, const char *transb, const Int *m, const Int *n,
          const Int *k, const float *alpha, const T *a, const Int *lda,
          const T *b, const Int *ldb, const float *beta, float *c,
          const Int *ldc, size_t, size_t) {
  const Routines<T> &routines = Routines<T>::get();
  // A kernel is compiled for each shape, which a small product does not repay.
  if (int64_t{*m} * *n < 4096 / *k || !routines.isKernelEnabled()) {
    routines.mkl(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc,
                 1, 1);
    return;
  }
  thread_local const auto feeder = std::make_unique<Feeder<T>>(routines.kernel);
  // Read in row-major order, the matrices say c' = b' * a'.
  feeder->multiply(*alpha, {b, *ldb, *transb != 'N', *n, *k},
                   {a, *lda, *transa != 'N', *k, *m}, *beta,
                   {c, *ldc, false, *n, *m});
}

} // namespace

template <typename T> blas::Gemm<T, float> *findOneDnnGemm() {
  return findInTorch(Traits<T>::kernel) && findInTorch(Traits<T>::mkl)
             ? gemm<T>
             : nullptr;
}

template blas::Gemm<float, float> *findOneDnnGemm<float>();
template blas::Gemm<Bf16, float> *findOneDnnGemm<Bf16>();

} // namespace fusestep::python
