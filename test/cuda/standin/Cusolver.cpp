// cuSOLVER's symmetric eigenvectors, by Jacobi's method, and its QR.

#include "Libraries.h"
#include "Session.h"

#include <algorithm>
#include <cmath>
#include <cstring>

using namespace standin;

struct standin::Solver : Session {};

namespace {

/// In column-major order.
struct Matrix {
  double &operator()(int64_t row, int64_t column) const {
    return data[row + (column * leading)];
  }
  [[nodiscard]] bool isValid() const {
    return width > 0 && height >= width && leading >= height;
  }
  [[nodiscard]] size_t countBytes() const {
    return (height + (int64_t{width - 1} * leading)) * sizeof(double);
  }

  double *data;
  int height, width, leading;
};

/// Turns two vectors in their plane.
void rotate(double *x, double *y, int count, int64_t step, double cosine,
            double sine) {
  for (int64_t at = 0; at < count * step; at += step) {
    const double old = x[at];
    x[at] = (cosine * old) - (sine * y[at]);
    y[at] = (sine * old) + (cosine * y[at]);
  }
}

/// Zeroes each entry of `a` above `tolerance` in turn. Returns whether any was.
bool sweep(Matrix a, Matrix vectors, double tolerance) {
  const int n = a.width;
  bool rotated = false;
  for (int p = 0; p < n; ++p)
    for (int q = p + 1; q < n; ++q) {
      if (std::abs(a(p, q)) <= tolerance)
        continue;
      const double ratio = (a(q, q) - a(p, p)) / (2 * a(p, q));
      const double tangent =
          std::copysign(1 / (std::abs(ratio) + std::hypot(ratio, 1)), ratio);
      const double cosine = 1 / std::hypot(tangent, 1), sine = tangent * cosine;
      rotate(&a(0, p), &a(0, q), n, 1, cosine, sine);
      rotate(&a(p, 0), &a(q, 0), n, n, cosine, sine);
      rotate(&vectors(0, p), &vectors(0, q), n, 1, cosine, sine);
      a(p, q) = a(q, p) = 0;
      rotated = true;
    }
  return rotated;
}

void findEigenvectors(Matrix matrix, bool lower, double *values) {
  const int n = matrix.width;
  std::vector<double> memory(size_t{2} * n * n);
  const Matrix a = {memory.data(), n, n, n}, vectors = {&a(0, n), n, n, n};
  double largest = 0;
  for (int column = 0; column < n; ++column) {
    vectors(column, column) = 1;
    for (int row = column; row < n; ++row) {
      a(row, column) = a(column, row) =
          lower ? matrix(row, column) : matrix(column, row);
      largest = std::max(largest, std::abs(a(row, column)));
    }
  }
  while (sweep(a, vectors, largest * 0x1p-56)) {
  }
  std::vector<int> order(n);
  std::ranges::generate(order, [next = 0]() mutable { return next++; });
  std::ranges::sort(order, {}, [&](int i) { return a(i, i); });
  for (int i = 0; i < n; ++i) {
    values[i] = a(order[i], order[i]);
    // Signs are not promised.
    for (int row = 0; row < n; ++row)
      matrix(row, i) = (i % 2 ? 1 : -1) * vectors(row, order[i]);
  }
}

/// Applies the reflection that is kept below the diagonal of column `k` to the
/// columns after it.
void reflect(Matrix a, int k, double tau) {
  for (int column = k + 1; column < a.width; ++column) {
    double sum = a(k, column);
    for (int row = k + 1; row < a.height; ++row)
      sum += a(row, k) * a(row, column);
    a(k, column) -= tau * sum;
    for (int row = k + 1; row < a.height; ++row)
      a(row, column) -= tau * sum * a(row, k);
  }
}

void factor(Matrix a, double *tau) {
  for (int k = 0; k < a.width; ++k) {
    double below = 0;
    for (int row = k + 1; row < a.height; ++row)
      below = std::hypot(below, a(row, k));
    tau[k] = 0;
    if (below == 0)
      continue;
    const double pivot = -std::copysign(std::hypot(a(k, k), below), a(k, k));
    tau[k] = (pivot - a(k, k)) / pivot;
    for (int row = k + 1; row < a.height; ++row)
      a(row, k) /= a(k, k) - pivot;
    a(k, k) = pivot;
    reflect(a, k, tau[k]);
  }
}

void expand(Matrix a, const double *tau) {
  for (int k = a.width; k-- > 0;) {
    reflect(a, k, tau[k]);
    std::fill_n(&a(0, k), k, 0);
    a(k, k) = 1 - tau[k];
    for (int row = k + 1; row < a.height; ++row)
      a(row, k) *= -tau[k];
  }
}

bool isFinite(Matrix a) {
  for (int column = 0; column < a.width; ++column)
    if (!std::all_of(&a(0, column), &a(a.height, column),
                     [](double value) { return std::isfinite(value); }))
      return false;
  return true;
}

// Each differs, so that one routine's length does not pass for another's.
int measureSyevd(Matrix a) { return (2 * a.width * a.width) + 7; }
int measureGeqrf(Matrix a) { return (3 * a.height) + a.width; }
int measureOrgqr(Matrix a) { return a.height + (40 * a.width); }

int answer(Solver *handle, Matrix a, int length, int *lwork) {
  STANDIN_ENTER_SESSION(Solver, handle);
  if (!a.isValid() || !lwork)
    return CUSOLVER_STATUS_INVALID_VALUE;
  *lwork = length;
  return CUSOLVER_STATUS_SUCCESS;
}

struct Arguments {
  Matrix a;
  const double *values;
  double *work;
  int lwork;
  int *info;
};

/// What cuSOLVER makes of input that is not finite is unspecified, so here it
/// is a fault. Its routines may wait for the stream, so none can be captured.
int solve(Solver *handle, Arguments call, int leastWork,
          std::function<void()> routine) {
  STANDIN_ENTER_SESSION(Solver, handle);
  if (!call.a.isValid() || call.lwork < leastWork)
    return CUSOLVER_STATUS_INVALID_VALUE;
  constexpr size_t size = sizeof(double);
  std::vector<Operand> operands = {
      {call.a.data, call.a.countBytes(), size, true},
      {call.values, call.a.width * size, size, true},
      {call.work, call.lwork * size, size, true},
      {call.info, sizeof(int), sizeof(int), true}};
  Stream *stream = handle->stream;
  if (!handle->canReach(operands) || resolveOwn(stream))
    return CUSOLVER_STATUS_INVALID_VALUE;
  if (stream->end.capture)
    invalidate(*stream->end.capture);
  const auto action = [call, routine = std::move(routine)] {
    STANDIN_TRY(require(isFinite(call.a), CUDA_ERROR_ILLEGAL_INSTRUCTION));
    std::memset(call.work, 0xFF, call.lwork * size);
    routine();
    *call.info = 0;
    return CUDA_SUCCESS;
  };
  return handle->enqueue(std::move(operands), action)
             ? CUSOLVER_STATUS_EXECUTION_FAILED
             : CUSOLVER_STATUS_SUCCESS;
}

bool areModes(int jobz, int uplo) {
  return jobz == CUSOLVER_EIG_MODE_VECTOR &&
         (uplo == CUBLAS_FILL_MODE_LOWER || uplo == CUBLAS_FILL_MODE_UPPER);
}

} // namespace

int cusolverDnCreate(cusolverDnHandle_t *handle) {
  const std::scoped_lock lock(driverMutex);
  if (checkContext() || checkUnsafeCall())
    return CUSOLVER_STATUS_NOT_INITIALIZED;
  *handle = Handles<Solver>::add({});
  return CUSOLVER_STATUS_SUCCESS;
}

int cusolverDnDestroy(cusolverDnHandle_t handle) {
  STANDIN_ENTER_SESSION(Solver, handle);
  waitForAll(*handle->context);
  Handles<Solver>::remove(handle);
  return CUSOLVER_STATUS_SUCCESS;
}

int cusolverDnSetStream(cusolverDnHandle_t handle, CUstream stream) {
  STANDIN_ENTER_SESSION(Solver, handle);
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

int cusolverDnDsyevd_bufferSize(cusolverDnHandle_t handle, int jobz, int uplo,
                                int n, const double * /*A*/, int lda,
                                const double * /*W*/, int *lwork) {
  const Matrix a = {nullptr, n, n, lda};
  return areModes(jobz, uplo) ? answer(handle, a, measureSyevd(a), lwork)
                              : CUSOLVER_STATUS_INVALID_VALUE;
}

int cusolverDnDsyevd(cusolverDnHandle_t handle, int jobz, int uplo, int n,
                     double *A, int lda, double *W, double *work, int lwork,
                     int *info) {
  if (!areModes(jobz, uplo))
    return CUSOLVER_STATUS_INVALID_VALUE;
  const Matrix a = {A, n, n, lda};
  return solve(handle, {a, W, work, lwork, info}, measureSyevd(a),
               [=] { findEigenvectors(a, uplo == CUBLAS_FILL_MODE_LOWER, W); });
}

int cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t handle, int m, int n,
                                double *A, int lda, int *lwork) {
  const Matrix a = {A, m, n, lda};
  return answer(handle, a, measureGeqrf(a), lwork);
}

int cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n, double *A,
                     int lda, double *tau, double *work, int lwork, int *info) {
  const Matrix a = {A, m, n, lda};
  return solve(handle, {a, tau, work, lwork, info}, measureGeqrf(a),
               [=] { factor(a, tau); });
}

int cusolverDnDorgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k,
                                const double * /*A*/, int lda,
                                const double * /*tau*/, int *lwork) {
  const Matrix a = {nullptr, m, n, lda};
  return k == n ? answer(handle, a, measureOrgqr(a), lwork)
                : CUSOLVER_STATUS_INVALID_VALUE;
}

int cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n, int k, double *A,
                     int lda, const double *tau, double *work, int lwork,
                     int *info) {
  if (k != n)
    return CUSOLVER_STATUS_INVALID_VALUE;
  const Matrix a = {A, m, n, lda};
  return solve(handle, {a, tau, work, lwork, info}, measureOrgqr(a),
               [=] { expand(a, tau); });
}
