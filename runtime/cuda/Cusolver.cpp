#include "runtime/cuda/Cusolver.h"

namespace fusestep::runtime::cuda {
namespace {

// The values of the enumerators in cusolver_common.h and cublas_api.h.
constexpr int allocFailed = 2;
constexpr int eigModeVector = 1;
constexpr int fillModeLower = 0;

void check(int status, const char *purpose) {
  if (status != 0)
    throw Error(status == allocFailed ? FUSESTEP_OUT_OF_MEMORY
                                      : FUSESTEP_SYSTEM,
                "cuSOLVER failed to ", purpose, ", with status ", status);
}

} // namespace

Cusolver::Cusolver(const Gpu &gpu)
    : library(findLibrary({"cuSOLVER", "FUSESTEP_CUSOLVER", "cusolver",
                           "libcusolver.so", 11})) {
  Handle created = nullptr;
  check(create(&created), "start");
  handle = {created, [&gpu, release = destroy](Handle owned) {
              const Gpu::Scope scope(gpu);
              release(owned);
            }};
}

int Cusolver::measureEigenvectors(int order) const {
  int length = 0;
  check(measureSyevd(handle.get(), eigModeVector, fillModeLower, order, nullptr,
                     order, nullptr, &length),
        "size the workspace for eigenvectors");
  return length;
}

int Cusolver::measureOrthonormal(int height, int width) const {
  int factoring = 0;
  int expanding = 0;
  check(measureGeqrf(handle.get(), height, width, nullptr, height, &factoring),
        "size the workspace for QR");
  check(measureOrgqr(handle.get(), height, width, width, nullptr, height,
                     nullptr, &expanding),
        "size the workspace for Q");
  return std::max(factoring, expanding);
}

void Cusolver::begin(Stream stream) const {
  check(setStream(handle.get(), stream), "take the stream");
}

void Cusolver::findEigenvectors(double *matrix, int order, Room room,
                                int *fault) const {
  check(syevd(handle.get(), eigModeVector, fillModeLower, order, matrix, order,
              room.values, room.work, room.workLength, fault),
        "find eigenvectors");
}

void Cusolver::orthonormalize(double *matrix, int height, int width, Room room,
                              int *faults) const {
  check(geqrf(handle.get(), height, width, matrix, height, room.values,
              room.work, room.workLength, faults),
        "find a QR decomposition");
  check(orgqr(handle.get(), height, width, width, matrix, height, room.values,
              room.work, room.workLength, faults + 1),
        "form Q");
}

} // namespace fusestep::runtime::cuda
