#include "python/native/TorchGemm.h"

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
/// f32 products wait for memory and want long rows, bf16 ones want long sums.
template <typename T> struct Traits;
template <> struct Traits<float> {
  static constexpr auto kernel =
      "_ZN2at6native7cpublas6brgemmEllllllbPKfS3_Pfb";
  static constexpr auto mkl = "sgemm_";
  static constexpr bool paired = false;
  static constexpr int64_t blockDepth = 128, blockWidth = 768, bandHeight = 12;
};
template <> struct Traits<Bf16> {
  static constexpr auto kernel =
      "_ZN2at6native7cpublas6brgemmEllllllbPKN3c108BFloat16ES5_Pfb";
  static constexpr auto mkl = "gemm_bf16bf16f32_";
  static constexpr bool paired = true;
  static constexpr int64_t blockDepth = 768, blockWidth = 256, bandHeight = 48;
};

/// The kernel keeps rows of this many sums in registers.
constexpr int64_t panelWidth = 64;
/// A transposed left operand is turned in whole cache lines, and whole bands.
constexpr int64_t turnedHeight = 96;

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
        bytes((part.transposed ? part.height : part.width) * sizeof(T)),
        stride(part.stride * sizeof(T)),
        share(rows * (bytes / line + 1) / calls + 1) {}

  void advance() {
    for (int64_t i = 0; i < share && rows > 0; ++i) {
      __builtin_prefetch(row + offset, 0, 2);
      offset += line;
      if (offset >= bytes && --rows > 0) {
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

void pack(Part<const float> panel, float *packed) {
  if (panel.transposed)
    transpose(panel.data, panel.stride, packed, panelWidth, panel.width,
              panel.height);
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
      Traits<T>::bandHeight;

public:
  explicit Feeder(Kernel<T> *kernel) : kernel(kernel) {}

  void multiply(float alpha, Part<const T> left, Part<const T> right,
                float beta, Part<float> result) {
    for (int64_t j = 0; j < right.width; j += blockWidth)
      for (int64_t k = 0; k < right.height; k += blockDepth) {
        const auto block = right.cut(k, j, blockDepth, blockWidth);
        depth = paired ? block.height + block.height % 2 : block.height;
        for (int64_t p = 0; p < block.width; p += panelWidth)
          pack(block.cut(0, p, blockDepth, panelWidth), &panels[p * depth]);

        nextBlock = {};
        if (k + blockDepth < right.height)
          nextBlock = {right.cut(k + blockDepth, j, blockDepth, blockWidth),
                       countPanels(block.width) *
                           (left.height / bandHeight + 1)};
        for (int64_t i = 0; i < left.height; i += turnedHeight) {
          const auto rows =
              straighten(left.cut(i, k, turnedHeight, blockDepth));
          for (int64_t b = 0; b < rows.height; b += bandHeight)
            multiplyBand(
                alpha, rows.cut(b, 0, bandHeight, depth), k == 0 ? beta : 1,
                result.cut(i + b, j, std::min(rows.height - b, bandHeight),
                           blockWidth));
        }
      }
  }

private:
  static int64_t countPanels(int64_t width) {
    return (width + panelWidth - 1) / panelWidth;
  }

  /// The kernel reads rows, of the block's depth.
  Part<const T> straighten(Part<const T> rows) {
    if (!rows.transposed && rows.width == depth)
      return rows;
    if (rows.transposed)
      transpose(rows.data, rows.stride, turned.data(), depth, rows.width,
                rows.height);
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
        ahead.advance();
        kernel(band.height, std::min(result.width - p, panelWidth), depth,
               band.stride, panelWidth, stride, add, band.data,
               &panels[p * depth], target + p, paired);
      }
    };
    if (alpha == 1 && (beta == 0 || beta == 1)) {
      run(result.data, result.stride, beta == 1, {});
      return;
    }
    run(sums.data(), blockWidth, false, {result, countPanels(result.width)});
    for (int64_t i = 0; i < result.height; ++i) {
      float *row = result.at(i, 0);
      for (int64_t j = 0; j < result.width; ++j)
        row[j] =
            alpha * sums[i * blockWidth + j] + (beta == 0 ? 0 : beta * row[j]);
    }
  }

  alignas(64) std::array<T, blockDepth * blockWidth> panels;
  std::array<T, turnedHeight * blockDepth> turned;
  std::array<float, bandHeight * blockWidth> sums;
  Kernel<T> *kernel;
  /// Of the block in `panels`, with any padding.
  int64_t depth = 0;
  Prefetcher nextBlock;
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
