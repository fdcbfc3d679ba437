#include "runtime/cpu/algebra/Libraries.h"

#include "fusestep/abi.h"
#include "runtime/core/Error.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <atomic>
#include <mutex>

namespace fusestep::runtime::cpu {
namespace {

std::atomic<fusestep_find_routine> lender;

#ifdef __x86_64__
/// Elsewhere, oneDNN's gemm is a plain loop.
constexpr bool oneDnnIsTuned = true;
bool hasBf16Instructions() { return __builtin_cpu_supports("avx512bf16"); }
#else
constexpr bool oneDnnIsTuned = false;
bool hasBf16Instructions() { return getauxval(AT_HWCAP2) & HWCAP2_BF16; }
#endif

/// Looks in the first of the libraries that opens, and in those that it links.
/// Empty if none does.
std::function<void *(const char *)>
openFirst(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (void *handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL))
      return std::bind_front(dlsym, handle);
  return nullptr;
}

template <typename Function> void assign(Function *&function, void *address) {
  function = reinterpret_cast<Function *>(address);
}

const char *getChosenLibrary() {
  const char *chosen = std::getenv("FUSESTEP_BLAS");
  return chosen && *chosen ? chosen : nullptr;
}

[[noreturn]] void reportMissing(const char *purpose, const char *library) {
  if (const char *chosen = getChosenLibrary())
    throw Error(FUSESTEP_SYSTEM, purpose, " need ", library, ", and '", chosen,
                "', which FUSESTEP_BLAS names, does not have it");
  throw Error(FUSESTEP_SYSTEM, purpose, " need ", library,
              "; install OpenBLAS (Debian's libopenblas0), or set "
              "FUSESTEP_BLAS to the path of another library");
}

/// oneDNN's gemm, which takes row-major matrices, as a BLAS routine.
template <typename Operand> struct OneDnnGemm {
  using Native = int(char, char, int64_t, int64_t, int64_t, float,
                     const Operand *, int64_t, const Operand *, int64_t, float,
                     float *, int64_t);

  static void call(const char *transa, const char *transb, const blas::Int *m,
                   const blas::Int *n, const blas::Int *k, const float *alpha,
                   const Operand *a, const blas::Int *lda, const Operand *b,
                   const blas::Int *ldb, const float *beta, float *c,
                   const blas::Int *ldc, size_t, size_t) {
    if (const int status = native.load()(*transb, *transa, *n, *m, *k, *alpha,
                                         b, *ldb, a, *lda, *beta, c, *ldc))
      throw Error(FUSESTEP_SYSTEM, "oneDNN's gemm failed with status ", status);
  }

  static void offer(void *address, blas::Gemm<Operand, float> *&routine) {
    if (!address)
      return;
    native = reinterpret_cast<Native *>(address);
    routine = call;
  }

  static inline std::atomic<Native *> native;
};

/// Optimizers on several threads share OpenBLAS's one setting.
struct {
  std::mutex mutex;
  int holders = 0;
  int saved = 0;
} restraints;

} // namespace

void Libraries::openForProducts() {
  if (!sgemm)
    *this = open();
  if (!sgemm)
    reportMissing("matrix products", "BLAS");
}

void Libraries::openForDecompositions() {
  const auto isComplete = [&] {
    return sgemm && dgemm && dtrsm && dpotrf && sgeqrf && sorgqr;
  };
  if (!isComplete())
    *this = open();
  if (!isComplete())
    reportMissing("singular vectors", "LAPACK");
}

Libraries Libraries::open() {
  Libraries found;
  if (const char *chosen = getChosenLibrary()) {
    const Finder find = openFirst({chosen});
    if (!find)
      throw Error(
          FUSESTEP_SYSTEM,
          "cannot open the library that FUSESTEP_BLAS names: ", dlerror());
    found.takeBlas(find);
  } else if (const auto host = lender.load(); host && host("sgemm_")) {
    found.takeBlas(host);
  } else {
    if (const Finder find =
            openFirst({"libopenblas.so.0", "liblapack.so.3", "libblas.so.3"}))
      found.takeBlas(find);
    if (oneDnnIsTuned)
      if (const Finder find = openFirst({"libdnnl.so.3", "libdnnl.so.2"}))
        found.takeOneDnn(find);
  }
  return found;
}

void Libraries::takeBlas(const Finder &find) {
  assign(sgemm, find("sgemm_"));
  assign(sbgemm, hasBf16Instructions() ? find("sbgemm_") : nullptr);
  assign(dgemm, find("dgemm_"));
  assign(dtrsm, find("dtrsm_"));
  assign(dpotrf, find("dpotrf_"));
  assign(sgeqrf, find("sgeqrf_"));
  assign(sorgqr, find("sorgqr_"));

  assign(openMp[0].get, find("omp_get_max_threads"));
  assign(openMp[0].set, find("omp_set_num_threads"));
  assign(exchangeMklThreads, find("MKL_Set_Num_Threads_Local"));
  // OpenBLAS answers 1 if it has a pool of its own, and 2 if it uses OpenMP.
  int (*getThreading)() = nullptr;
  assign(getThreading, find("openblas_get_parallel"));
  tuned = getThreading || exchangeMklThreads;
  if (getThreading && getThreading() == 1) {
    assign(openBlas.get, find("openblas_get_num_threads"));
    assign(openBlas.set, find("openblas_set_num_threads"));
  }
}

void Libraries::takeOneDnn(const Finder &find) {
  OneDnnGemm<float>::offer(find("dnnl_sgemm"), sgemm);
  tuned |= sgemm == OneDnnGemm<float>::call;
  if (hasBf16Instructions())
    OneDnnGemm<blas::Bf16>::offer(find("dnnl_gemm_bf16bf16f32"), sbgemm);
  assign(openMp[1].get, find("omp_get_max_threads"));
  assign(openMp[1].set, find("omp_set_num_threads"));
}

Libraries::Solo::Solo(const Libraries &libraries) : libraries(libraries) {
  for (size_t i = 0; i < openMp.size(); ++i)
    if (libraries.openMp[i].get)
      openMp[i] = libraries.openMp[i].get();
  for (const Setting &setting : libraries.openMp)
    if (setting.set)
      setting.set(1);
  if (libraries.exchangeMklThreads)
    mkl = libraries.exchangeMklThreads(1);
}

Libraries::Solo::~Solo() {
  if (libraries.exchangeMklThreads)
    libraries.exchangeMklThreads(mkl);
  for (size_t i = 0; i < openMp.size(); ++i)
    if (libraries.openMp[i].set)
      libraries.openMp[i].set(openMp[i]);
}

Libraries::Restraint::Restraint(const Libraries &libraries)
    : libraries(libraries) {
  if (!libraries.openBlas.set)
    return;
  const std::scoped_lock lock(restraints.mutex);
  if (restraints.holders++ == 0) {
    restraints.saved = libraries.openBlas.get();
    libraries.openBlas.set(1);
  }
}

Libraries::Restraint::~Restraint() {
  if (!libraries.openBlas.set)
    return;
  const std::scoped_lock lock(restraints.mutex);
  if (--restraints.holders == 0)
    libraries.openBlas.set(restraints.saved);
}

} // namespace fusestep::runtime::cpu

void fusestep_lend_blas(fusestep_find_routine find) {
  fusestep::runtime::cpu::lender = find;
}
