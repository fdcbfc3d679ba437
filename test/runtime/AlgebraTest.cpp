// The CPU's linear algebra, on each library, against plain loops in f64.

#include "runtime/cpu/algebra/Algebra.h"

#include "fusestep/abi.h"
#include "fusestep/blas.hpp"
#include "runtime/core/Error.h"
#include "runtime/cpu/ThreadPool.h"

#ifdef FUSESTEP_LIBTORCH
#include "python/native/TorchBlas.h"
#endif

#include <gtest/gtest.h>

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

namespace fusestep::runtime::cpu {
namespace {

constexpr fusestep_dtype f32 = FUSESTEP_F32, bf16 = FUSESTEP_BF16;

/// Matrices and their memory. Coordinates count after any transposition.
struct Stack : Matrices {
  Stack(fusestep_dtype dtype, int64_t count, int64_t height, int64_t width,
        bool transposed = false)
      : Matrices{nullptr,
                 dtype,
                 count,
                 transposed ? width : height,
                 transposed ? height : width,
                 transposed},
        halves(count * height * width * (dtype == f32 ? 2 : 1)) {
    data = halves.data();
  }
  Stack(const Stack &other) : Matrices(other), halves(other.halves) {
    data = halves.data();
  }

  [[nodiscard]] int64_t locate(int64_t matrix, int64_t i, int64_t j) const {
    return matrix * rows * columns +
           (transposed ? j * columns + i : i * columns + j);
  }

  double operator()(int64_t matrix, int64_t i, int64_t j) const {
    const int64_t at = locate(matrix, i, j);
    return std::bit_cast<float>(
        dtype == f32 ? uint32_t{halves[2 * at + 1]} << 16 | halves[2 * at]
                     : uint32_t{halves[at]} << 16);
  }

  /// Sets each element to `value(matrix, i, j)`, cut to the type.
  template <typename Value> Stack &fill(Value value) {
    forEach([&](int64_t matrix, int64_t i, int64_t j) {
      const auto bits =
          std::bit_cast<uint32_t>(static_cast<float>(value(matrix, i, j)));
      const int64_t at = locate(matrix, i, j);
      if (dtype == f32)
        halves[2 * at] = bits;
      halves[dtype == f32 ? 2 * at + 1 : at] = bits >> 16;
    });
    return *this;
  }

  Stack &randomize(double scale = 1) {
    std::minstd_rand random(halves.size());
    return fill([&](auto...) { return scale * (random() * 0x1p-30 - 1); });
  }

  template <typename Visit> void forEach(Visit visit) const {
    for (int64_t matrix = 0; matrix < count; ++matrix)
      for (int64_t i = 0; i < getHeight(); ++i)
        for (int64_t j = 0; j < getWidth(); ++j)
          visit(matrix, i, j);
  }

  std::vector<uint16_t> halves;
};

/// Column `k` of an orthogonal matrix of order `n`: the sine transform's.
std::vector<double> getSine(int64_t n, int64_t k) {
  std::vector<double> column(n);
  for (int64_t i = 0; i < n; ++i)
    column[i] = std::sqrt(2.0 / (n + 1)) *
                std::sin(std::numbers::pi * (i + 1) * (k + 1) / (n + 1));
  return column;
}

/// Its singular vectors are sines, and its singular values are `values`.
Stack compose(int64_t height, int64_t width, const std::vector<double> &values,
              bool transposed = false) {
  std::vector<double> sums(height * width);
  for (int64_t k = 0; k < std::ssize(values); ++k) {
    const auto left = getSine(height, k), right = getSine(width, width - 1 - k);
    for (int64_t i = 0; i < height; ++i)
      for (int64_t j = 0; j < width; ++j)
        sums[i * width + j] += values[k] * left[i] * right[j];
  }
  return Stack(f32, 1, height, width, transposed)
      .fill([&](int64_t, int64_t i, int64_t j) { return sums[i * width + j]; });
}

/// How far a basis's column is from its sine, whichever the sign.
double measureError(const Stack &basis, int64_t k) {
  const auto sine = getSine(basis.getHeight(), k);
  double same = 0, opposite = 0;
  for (int64_t i = 0; i < basis.getHeight(); ++i) {
    same += std::pow(basis(0, i, k) - sine[i], 2);
    opposite += std::pow(basis(0, i, k) + sine[i], 2);
  }
  return std::sqrt(std::min(same, opposite));
}

/// `count` values that fall from `first` through `decades`.
std::vector<double> fall(int64_t count, double first, double decades) {
  std::vector<double> values(count);
  for (int64_t k = 0; k < count; ++k)
    values[k] = first * std::pow(10, -decades * k / count);
  return values;
}

class Fixture : public testing::Test {
protected:
  void TearDown() override {
    unsetenv("FUSESTEP_BLAS");
    fusestep_lend_blas(nullptr);
  }

  template <typename Call> void perform(const Call &call) {
    algebra.prepare(call);
    algebra.run(call);
  }

  /// The message with which a call is refused.
  template <typename Call> std::string getRefusal(const Call &call) {
    try {
      algebra.prepare(call);
      return "none";
    } catch (const Error &error) {
      return error.what();
    }
  }

  /// Adds terms that are each too small to change a weight, and then their sum
  /// must.
  void expectSmallTermsToCount(int64_t m, int64_t k, int64_t n, int flips) {
    const auto ones = [](auto...) { return 1; };
    const Stack left = Stack(f32, 1, m, k, flips & 1).fill(ones);
    const Stack right = Stack(f32, 1, k, n, flips & 2).fill(ones);
    const Stack weight = Stack(f32, 1, m, n).fill(ones);
    const float alpha = 0x1p-23 / static_cast<double>(k), beta = 1;
    perform(Product{left, right, weight, weight.data, &alpha, &beta, false});
    int64_t wrong = 0;
    weight.forEach([&](auto... at) { wrong += weight(at...) != 1 + 0x1p-23; });
    EXPECT_EQ(wrong, 0) << m << " by " << k << " by " << n << ", " << flips;
  }

  ThreadPool pool;
  Threads threads{3, std::bind_front(&ThreadPool::run, &pool)};
  cpu::Algebra algebra{threads};
};

class Algebra : public Fixture,
                public testing::WithParamInterface<std::string> {
protected:
  enum Addend : uint8_t { None, Apart, InPlace };

  void SetUp() override {
    if (GetParam() == "OpenBlasAlone")
      setenv("FUSESTEP_BLAS", "libopenblas.so.0", 1);
#ifdef FUSESTEP_LIBTORCH
    if (GetParam() == "Torch") {
      ASSERT_TRUE(dlopen(FUSESTEP_LIBTORCH, RTLD_LAZY)) << dlerror();
      fusestep_lend_blas(python::findTorchRoutine);
    }
#endif
  }

  Stack multiply(const Stack &left, const Stack &right, fusestep_dtype dtype,
                 Addend where = None, bool symmetric = false) {
    const float alpha = where == None ? 1 : -0.75, beta = 1.5;
    Stack addend(dtype, left.count, left.getHeight(), right.getWidth());
    addend.fill([](int64_t m, int64_t i, int64_t j) {
      return (m + i * j + i + j) % 7 - 3;
    });
    Stack result = addend;
    if (where != InPlace)
      result.fill([](auto...) { return NAN; });
    const void *address = where == Apart ? addend.data : result.data;
    perform(Product{left, right, result, where == None ? nullptr : address,
                    &alpha, where == None ? nullptr : &beta, symmetric});

    // Large results are sampled, but no element may be left unwritten.
    const int64_t gap =
        result.halves.size() * left.getWidth() > 1 << 20 ? 23 : 1;
    int64_t seen = 0, wrong = 0;
    result.forEach([&](int64_t m, int64_t i, int64_t j) {
      wrong += std::isnan(result(m, i, j));
      if (seen++ % gap != 0)
        return;
      double sum = where == None ? 0 : beta * addend(m, i, j),
             size = std::abs(sum);
      for (int64_t k = 0; k < left.getWidth(); ++k) {
        const double term = alpha * left(m, i, k) * right(m, k, j);
        sum += term;
        size += std::abs(term);
      }
      // Rounding twice to bf16 would exceed this.
      const double rounding =
          dtype == bf16 ? std::ldexp(1, std::ilogb(sum) - 8) : 0;
      wrong += std::abs(result(m, i, j) - sum) > rounding + 1e-6 * size;
    });
    EXPECT_EQ(wrong, 0) << left.getHeight() << " by " << left.getWidth()
                        << " by " << right.getWidth() << ", transposed "
                        << left.transposed << right.transposed << ", types "
                        << left.dtype << dtype << ", addend " << int{where};
    return result;
  }

  /// Checks what holds of every basis.
  Stack findBasis(const Stack &source, int64_t rank, bool transposed = false) {
    Stack basis(f32, source.count, source.getHeight(), rank, transposed);
    perform(Leading{source, basis});
    int64_t skew = 0, negative = 0;
    for (int64_t m = 0; m < basis.count; ++m)
      for (int64_t j = 0; j < rank; ++j) {
        double least = 0, most = 0;
        std::vector<double> dots(j + 1);
        for (int64_t i = 0; i < basis.getHeight(); ++i) {
          least = std::min(least, basis(m, i, j));
          most = std::max(most, basis(m, i, j));
          for (int64_t k = 0; k <= j; ++k)
            dots[k] += basis(m, i, j) * basis(m, i, k);
        }
        negative += most < -least;
        dots[j] -= 1;
        skew += std::ranges::count_if(
            dots, [](double dot) { return !(std::abs(dot) < 1e-5); });
      }
    EXPECT_EQ(skew, 0) << source.getHeight() << " by " << source.getWidth();
    EXPECT_EQ(negative, 0);
    return basis;
  }
};

INSTANTIATE_TEST_SUITE_P(, Algebra,
                         testing::Values("System", "OpenBlasAlone"
#ifdef FUSESTEP_LIBTORCH
                                         ,
                                         "Torch"
#endif
                                         ),
                         [](const auto &info) { return info.param; });

TEST_P(Algebra, MultipliesEveryKindOfOperand) {
  for (const auto [count, m, k, n] : {std::array<int64_t, 4>{1, 1, 1, 1},
                                      {1, 1, 300, 1},
                                      {1, 70, 1, 90},
                                      {2, 37, 53, 71},
                                      {1, 20, 790, 66},
                                      {300, 3, 3, 3}})
    for (const int flips : {0, 1, 2, 3})
      for (const fusestep_dtype from : {f32, bf16})
        for (const fusestep_dtype to : {f32, bf16})
          for (const Addend where : {None, Apart, InPlace})
            multiply(Stack(from, count, m, k, flips & 1).randomize(),
                     Stack(from, count, k, n, flips & 2).randomize(), to,
                     where);
}

TEST_P(Algebra, MultipliesAcrossTiles) {
  for (const auto [m, k, n] :
       {std::array<int64_t, 3>{800, 9, 790}, {210, 801, 300}})
    for (const int flips : {0, 3})
      for (const fusestep_dtype type : {f32, bf16}) {
        threads.count = 1 + 2 * flips;
        multiply(Stack(type, 1, m, k, flips & 1).randomize(),
                 Stack(type, 1, k, n, flips & 2).randomize(), type, InPlace);
      }
}

TEST_P(Algebra, AddsASumToItsAddendOnlyOnce) {
  for (const int64_t m : {1, 2, 16, 17, 70})
    for (const int64_t k : {8, 128, 2048})
      for (const int64_t n : {1, 16, 19, 130})
        for (const int flips : {0, 1, 2, 3})
          expectSmallTermsToCount(m, k, n, flips);
}

using PlainBlas = Fixture;

TEST_F(PlainBlas, AddsASumToItsAddendOnlyOnce) {
  // Like the reference BLAS, where no operand is transposed.
  static blas::Gemm<float, float> *const sgemm =
      [](const char *, const char *, const blas::Int *m, const blas::Int *n,
         const blas::Int *k, const float *alpha, const float *a,
         const blas::Int *lda, const float *b, const blas::Int *ldb,
         const float *beta, float *c, const blas::Int *ldc, size_t, size_t) {
        for (int64_t j = 0; j < *n; ++j)
          for (int64_t i = 0; i < *m; ++i) {
            float &sum = c[j * *ldc + i];
            sum = *beta == 0 ? 0 : *beta * sum;
            for (int64_t l = 0; l < *k; ++l)
              sum += *alpha * b[j * *ldb + l] * a[l * *lda + i];
          }
      };
  fusestep_lend_blas([](const char *name) {
    return std::string_view(name) == "sgemm_" ? reinterpret_cast<void *>(sgemm)
                                              : nullptr;
  });
  expectSmallTermsToCount(32, 8, 32, 0);
}

TEST_P(Algebra, MirrorsSymmetricProducts) {
  for (const auto [count, n, k] : {std::array<int64_t, 3>{1, 1, 5},
                                   {3, 65, 40},
                                   {1, 203, 270},
                                   {1, 830, 6}})
    for (const bool transposed : {false, true})
      for (const fusestep_dtype type : {f32, bf16}) {
        const Stack left = Stack(type, count, n, k, transposed).randomize();
        Stack right = left;
        right.transposed = !transposed;
        threads.count = transposed ? 16 : 2;
        multiply(left, right, type, transposed ? InPlace : Apart, true);
      }
}

TEST_P(Algebra, KeepsNonFiniteSumsInBf16) {
  Stack left(f32, 1, 2, 1), right(f32, 1, 1, 1), result(bf16, 1, 2, 1);
  left.fill([](int64_t, int64_t i, int64_t) {
    return i ? INFINITY : std::bit_cast<float>(~0U);
  });
  right.fill([](auto...) { return 1; });
  const float alpha = 1;
  perform(Product{left, right, result, nullptr, &alpha, nullptr, false});
  EXPECT_TRUE(std::isnan(result(0, 0, 0)));
  EXPECT_EQ(result(0, 1, 0), INFINITY);
}

// Rounding the source to f32 moves a vector by about epsilon times the greatest
// value over the gap beside its own. No SVD does better.
TEST_P(Algebra, FindsVectorsAsWellAsTheSourceFixesThem) {
  for (const auto [height, width] : {std::pair{150, 70}, {70, 150}, {90, 90}})
    for (const double decades : {1, 4, 6})
      for (const double scale : {1e-30, 1.0, 1e30})
        for (const int flips : {0, 1, 2, 3}) {
          const auto values = fall(40, scale, decades);
          const Stack basis = findBasis(
              compose(height, width, values, flips & 1), 36, flips & 2);
          for (int64_t k = 0; k < 36; ++k)
            ASSERT_LT(measureError(basis, k),
                      3e-7 * scale / (values[k] - values[k + 1]))
                << height << " by " << width << ", " << decades
                << " decades from " << scale << ", vector " << k;
        }
}

TEST_P(Algebra, SharesALargeEigenproblem) {
  const Stack basis = findBasis(compose(1061, 1050, fall(6, 1, 1)), 4);
  for (int64_t k = 0; k < 4; ++k)
    EXPECT_LT(measureError(basis, k), 1e-5);
}

TEST_P(Algebra, FindsAnOrthonormalBasisOfAnySource) {
  using Pattern = double (*)(int64_t, int64_t);
  for (const auto [height, width] : {std::pair{1, 1},
                                     {1, 9},
                                     {9, 1},
                                     {2, 2},
                                     {70, 70},
                                     {100, 41},
                                     {41, 100}})
    for (const Pattern pattern : std::initializer_list<Pattern>{
             [](int64_t, int64_t) { return 0.0; },
             [](int64_t, int64_t) { return 3e38; },
             [](int64_t i, int64_t j) { return i == j ? -1e-45 : 0; },
             [](int64_t i, int64_t j) { return i == 1 && j == 0 ? 1.0 : 0; },
             [](int64_t i, int64_t j) {
               return i / 5 == j / 5 ? 1.0 + (i == j) : 0;
             },
             [](int64_t i, int64_t j) {
               return std::pow(0.1, i) * std::cos(i * j);
             }}) {
      Stack source(f32, 1, height, width);
      source.fill([&](int64_t, int64_t i, int64_t j) { return pattern(i, j); });
      findBasis(source, std::min(height, width));
    }
}

TEST_P(Algebra, SpansRepeatedAndLeadsDeficientValues) {
  std::vector<double> values(30, 1);
  values[0] = 2;
  for (const int64_t width : {60, 100}) {
    const Stack basis = findBasis(compose(80, width, values), 50);
    EXPECT_LT(measureError(basis, 0), 1e-6);
    for (int64_t k = 1; k < 30; ++k) {
      const auto sine = getSine(80, k);
      double within = 0;
      for (int64_t j = 1; j < 30; ++j) {
        double dot = 0;
        for (int64_t i = 0; i < 80; ++i)
          dot += sine[i] * basis(0, i, j);
        within += dot * dot;
      }
      EXPECT_NEAR(within, 1, 1e-5);
    }
  }
}

TEST_P(Algebra, FindsEachBasisOfAStackAlone) {
  const Stack sources = Stack(f32, 200, 7, 5).randomize();
  const Stack bases = findBasis(sources, 3);
  for (const int64_t m : {0, 77, 199}) {
    const Stack alone =
        findBasis(Stack(f32, 1, 7, 5).fill([&](int64_t, int64_t i, int64_t j) {
          return sources(m, i, j);
        }),
                  3);
    alone.forEach([&](int64_t, int64_t i, int64_t j) {
      EXPECT_EQ(alone(0, i, j), bases(m, i, j));
    });
  }
}

TEST_P(Algebra, LeavesTheBasisOfANonFiniteSource) {
  Stack sources(f32, 3, 6, 4), bases(f32, 3, 6, 2);
  sources.fill([](int64_t m, int64_t i, int64_t j) {
    return i == 5 && j == 3 ? std::array{NAN, 1.0F, -INFINITY}[m] : i - j;
  });
  bases.fill([](auto...) { return 7; });
  perform(Leading{sources, bases});
  bases.forEach([&](int64_t m, int64_t i, int64_t j) {
    EXPECT_EQ(bases(m, i, j) == 7, m != 1);
  });
}

TEST_P(Algebra, RepeatsWhicheverThreadsTurnUp) {
  const Stack left = Stack(bf16, 1, 200, 300).randomize(),
              right = Stack(bf16, 1, 300, 260).randomize();
  const Stack source = Stack(f32, 1, 300, 200).randomize();
  const auto compute = [&] {
    return std::pair(multiply(left, right, bf16).halves,
                     findBasis(source, 20).halves);
  };
  const auto first = compute();
  for (const int32_t sent : {1, 5}) {
    threads.run = [this, sent](void (*task)(void *), void *argument, int32_t) {
      pool.run(task, argument, sent);
    };
    EXPECT_TRUE(compute() == first);
  }
  EXPECT_EXIT(
      {
        alarm(60);
        _exit(compute() == first ? 0 : 1);
      },
      testing::ExitedWithCode(0), "");
}

using AlgebraErrors = Fixture;

constexpr Matrices describe(int64_t rows, int64_t columns) {
  return {nullptr, f32, 1, rows, columns, false};
}

constexpr Product smallProduct{describe(2, 2), describe(2, 2), describe(2, 2),
                               nullptr,        nullptr,        nullptr,
                               false};

TEST_F(AlgebraErrors, NameAMissingLibrary) {
  setenv("FUSESTEP_BLAS", "/absent/libblas.so", 1);
  EXPECT_TRUE(getRefusal(smallProduct)
                  .starts_with("cannot open the library that FUSESTEP_BLAS "
                               "names: /absent/libblas.so"));
  setenv("FUSESTEP_BLAS", "libm.so.6", 1);
  EXPECT_EQ(getRefusal(smallProduct),
            "matrix products need BLAS, and 'libm.so.6', which FUSESTEP_BLAS "
            "names, does not have it");
  EXPECT_TRUE(getRefusal(Leading{describe(2, 2), describe(2, 1)})
                  .starts_with("singular vectors need LAPACK"));
  unsetenv("FUSESTEP_BLAS");
  EXPECT_EQ(getRefusal(smallProduct), "none");
}

TEST_F(AlgebraErrors, RefuseLengthsBeyond32Bits) {
  const int64_t length = int64_t{1} << 31;
  const std::string refusal = "a matrix of 1 by 2147483648 is too large for "
                              "BLAS, which takes lengths up to 2147483647";
  EXPECT_EQ(
      getRefusal(Product{describe(1, length), describe(length, 1),
                         describe(1, 1), nullptr, nullptr, nullptr, false}),
      refusal);
  EXPECT_EQ(getRefusal(Leading{describe(1, length), describe(1, 1)}), refusal);
}

TEST_F(AlgebraErrors, PassOnALibrarysFailure) {
  blas::Gemm<float, float> *failing = [](auto...) -> void {
    throw std::bad_alloc();
  };
  static void *routine = reinterpret_cast<void *>(failing);
  fusestep_lend_blas([](const char *name) {
    return name == std::string_view("sgemm_") ? routine : nullptr;
  });
  const Stack operand(f32, 1, 256, 256), result(f32, 1, 256, 256);
  const float alpha = 1;
  EXPECT_THROW(perform(Product{operand, operand, result, nullptr, &alpha,
                               nullptr, false}),
               std::bad_alloc);
}

} // namespace
} // namespace fusestep::runtime::cpu
