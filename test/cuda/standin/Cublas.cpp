// cuBLAS's product, summed in f64 and rounded to the result's type.

#include "Libraries.h"
#include "Session.h"

#include <bit>
#include <cmath>
#include <numeric>

using namespace standin;

struct standin::Blas : Session {
  int pointerMode = CUBLAS_POINTER_MODE_HOST;
  int mathMode = CUBLAS_DEFAULT_MATH;
  Operand workspace{};
};

namespace {

size_t getSize(int type) {
  if (type == CUDA_R_16BF)
    return 2;
  return type == CUDA_R_32F ? 4 : 8;
}

double load(const void *data, int type, int64_t at) {
  if (type == CUDA_R_16BF)
    return std::bit_cast<float>(
        uint32_t{static_cast<const uint16_t *>(data)[at]} << 16);
  return type == CUDA_R_32F ? static_cast<const float *>(data)[at]
                            : static_cast<const double *>(data)[at];
}

void store(void *data, int type, int64_t at, double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if (type == CUDA_R_64F)
    static_cast<double *>(data)[at] = value;
  else if (type == CUDA_R_32F)
    static_cast<uint32_t *>(data)[at] = bits;
  else
    static_cast<uint16_t *>(data)[at] =
        std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// Column-major matrices. `height` and `width` count after any transposition.
struct Stack {
  [[nodiscard]] int64_t locate(int matrix, int64_t row, int64_t column) const {
    return (matrix * stride) +
           (transposed ? column + (row * leading) : row + (column * leading));
  }
  [[nodiscard]] bool isValid() const {
    return height > 0 && width > 0 && stride >= 0 &&
           leading >= (transposed ? width : height);
  }
  [[nodiscard]] Operand describe(int count, bool written) const {
    const size_t size = getSize(type);
    return {data, (locate(count - 1, height - 1, width - 1) + 1) * size, size,
            written};
  }
  [[nodiscard]] std::vector<double> readRows(int matrix) const {
    std::vector<double> rows;
    for (int row = 0; row < height; ++row)
      for (int column = 0; column < width; ++column)
        rows.push_back(load(data, type, locate(matrix, row, column)));
    return rows;
  }

  const void *data;
  int type;
  bool transposed;
  int height, width, leading;
  int64_t stride;
};

/// c = alpha * a * transpose(b) + beta * c. A zero `beta` leaves c unread, but
/// a zero `alpha` is no shield against what is not finite.
void multiply(const Stack &a, const Stack &b, const Stack &c, int matrix,
              double alpha, double beta) {
  const std::vector<double> left = a.readRows(matrix),
                            right = b.readRows(matrix);
  const int64_t depth = a.width;
  for (int row = 0; row < c.height; ++row)
    for (int column = 0; column < c.width; ++column) {
      const double *first = &left[row * depth];
      const double sum =
          std::inner_product(first, first + depth, &right[column * depth], 0.0);
      const int64_t at = c.locate(matrix, row, column);
      store(const_cast<void *>(c.data), c.type, at,
            (alpha * sum) + (beta == 0 ? 0 : beta * load(c.data, c.type, at)));
    }
}

/// Those rows of NVIDIA's table that sum in full precision.
bool isSupported(const Blas &blas, int compute, int operands, int result) {
  if (compute == CUBLAS_COMPUTE_64F)
    return operands == CUDA_R_64F && result == CUDA_R_64F;
  if (compute != CUBLAS_COMPUTE_32F)
    return false;
  if (result == CUDA_R_16BF)
    return operands == CUDA_R_16BF && blas.mathMode != CUBLAS_DEFAULT_MATH;
  return result == CUDA_R_32F &&
         (operands == CUDA_R_32F || operands == CUDA_R_16BF);
}

bool isOperation(int operation) {
  return operation == CUBLAS_OP_N || operation == CUBLAS_OP_T;
}

} // namespace

const char *cublasGetStatusName(int status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  default:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

int cublasCreate_v2(cublasHandle_t *handle) {
  const std::scoped_lock lock(driverMutex);
  if (checkContext() || checkUnsafeCall())
    return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = Handles<Blas>::add({});
  return CUBLAS_STATUS_SUCCESS;
}

int cublasDestroy_v2(cublasHandle_t handle) {
  STANDIN_ENTER_SESSION(Blas, handle);
  waitForAll(*handle->context);
  Handles<Blas>::remove(handle);
  return CUBLAS_STATUS_SUCCESS;
}

int cublasSetMathMode(cublasHandle_t handle, int mode) {
  STANDIN_ENTER_SESSION(Blas, handle);
  if (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  handle->mathMode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

int cublasSetPointerMode_v2(cublasHandle_t handle, int mode) {
  STANDIN_ENTER_SESSION(Blas, handle);
  if (mode != CUBLAS_POINTER_MODE_HOST && mode != CUBLAS_POINTER_MODE_DEVICE)
    return CUBLAS_STATUS_INVALID_VALUE;
  handle->pointerMode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

int cublasSetStream_v2(cublasHandle_t handle, CUstream stream) {
  STANDIN_ENTER_SESSION(Blas, handle);
  handle->stream = stream;
  handle->workspace = {};
  return CUBLAS_STATUS_SUCCESS;
}

int cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace,
                          size_t bytes) {
  STANDIN_ENTER_SESSION(Blas, handle);
  const Operand operand = {workspace, bytes, 256, true};
  if (!handle->canReach({operand}))
    return CUBLAS_STATUS_INVALID_VALUE;
  handle->workspace = operand;
  return CUBLAS_STATUS_SUCCESS;
}

int cublasGemmStridedBatchedEx(cublasHandle_t handle, int transa, int transb,
                               int m, int n, int k, const void *alpha,
                               const void *A, int Atype, int lda,
                               long long strideA, const void *B, int Btype,
                               int ldb, long long strideB, const void *beta,
                               void *C, int Ctype, int ldc, long long strideC,
                               int batchCount, int computeType, int algo) {
  STANDIN_ENTER_SESSION(Blas, handle);
  if (Atype != Btype || algo != CUBLAS_GEMM_DEFAULT ||
      !isSupported(*handle, computeType, Atype, Ctype))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Stack a = {A, Atype, transa == CUBLAS_OP_T, m, k, lda, strideA},
              b = {B, Btype, transb == CUBLAS_OP_N, n, k, ldb, strideB},
              c = {C, Ctype, false, m, n, ldc, strideC};
  if (!isOperation(transa) || !isOperation(transb) || !a.isValid() ||
      !b.isValid() || !c.isValid() || batchCount < 1 || !alpha || !beta ||
      (batchCount > 1 && strideC <= c.locate(0, m - 1, n - 1)))
    return CUBLAS_STATUS_INVALID_VALUE;

  std::vector operands = {a.describe(batchCount, false),
                          b.describe(batchCount, false),
                          c.describe(batchCount, true)};
  if (handle->workspace.data)
    operands.push_back(handle->workspace);
  const int type = Ctype == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
  const bool onDevice = handle->pointerMode == CUBLAS_POINTER_MODE_DEVICE;
  for (const void *factor : {alpha, beta}) {
    const Allocation *found = findAllocation(factor, 1);
    if (onDevice)
      operands.push_back({factor, getSize(type), getSize(type)});
    else if (found && found->kind == Allocation::Device)
      return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!handle->canReach(operands))
    return CUBLAS_STATUS_INVALID_VALUE;

  ++counters.products;
  // The host's factors are read now, and the device's in the stream's order.
  const auto read = [=] {
    return std::pair(load(alpha, type, 0), load(beta, type, 0));
  };
  const auto routine = [=, early = onDevice ? std::pair(0.0, 0.0) : read()] {
    const auto [first, second] = onDevice ? read() : early;
    for (int matrix = 0; matrix < batchCount; ++matrix)
      multiply(a, b, c, matrix, first, second);
    return CUDA_SUCCESS;
  };
  return handle->enqueue(std::move(operands), routine)
             ? CUBLAS_STATUS_EXECUTION_FAILED
             : CUBLAS_STATUS_SUCCESS;
}
