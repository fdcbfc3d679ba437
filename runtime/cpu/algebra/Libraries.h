// Finds the libraries that do the arithmetic, and keeps their threads in check.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_LIBRARIES_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_LIBRARIES_H

#include "fusestep/blas.hpp"

#include <array>
#include <functional>

namespace fusestep::runtime::cpu {

/// The library that $FUSESTEP_BLAS names; else the host's; else the system's,
/// with oneDNN for products. None is ever closed.
class Libraries {
public:
  // These throw an error that says what to install.
  void openForProducts();
  void openForDecompositions();

  /// While one lasts, a library that would start threads for a call made on
  /// this thread does not.
  class Solo {
  public:
    explicit Solo(const Libraries &libraries);
    Solo(const Solo &) = delete;
    Solo &operator=(const Solo &) = delete;
    ~Solo();

  private:
    const Libraries &libraries;
    std::array<int, 2> openMp{};
    int mkl = 0;
  };

  /// The same for a library that has one setting for the whole process.
  class Restraint {
  public:
    explicit Restraint(const Libraries &libraries);
    Restraint(const Restraint &) = delete;
    Restraint &operator=(const Restraint &) = delete;
    ~Restraint();

  private:
    const Libraries &libraries;
  };

  /// Products are known to be OpenBLAS's, MKL's or oneDNN's.
  bool tuned = false;
  blas::Gemm<float, float> *sgemm = nullptr;
  /// Null unless it beats sgemm.
  blas::Gemm<blas::Bf16, float> *sbgemm = nullptr;
  blas::Gemm<double, double> *dgemm = nullptr;
  blas::Dtrsm *dtrsm = nullptr;
  blas::Dpotrf *dpotrf = nullptr;
  blas::Sgeqrf *sgeqrf = nullptr;
  blas::Sorgqr *sorgqr = nullptr;

private:
  /// A library's number of threads.
  struct Setting {
    int (*get)() = nullptr;
    void (*set)(int) = nullptr;
  };

  using Finder = std::function<void *(const char *)>;

  /// Returns all or nothing, so that a lack of memory cannot change the choice.
  static Libraries open();
  void takeBlas(const Finder &find);
  void takeOneDnn(const Finder &find);

  /// BLAS's and oneDNN's, which need not be the same.
  std::array<Setting, 2> openMp;
  Setting openBlas;
  int (*exchangeMklThreads)(int) = nullptr;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_LIBRARIES_H
