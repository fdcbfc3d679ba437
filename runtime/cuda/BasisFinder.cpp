#include "runtime/cuda/BasisFinder.h"

#include "runtime/cuda/Table.h"

namespace fusestep::runtime::cuda {
namespace {

Matrices flip(Matrices matrices) {
  matrices.transposed = !matrices.transposed;
  return matrices;
}

table::Address locate(const Matrices &matrices, int64_t index) {
  return toAddress(static_cast<float *>(matrices.data) +
                   (index * matrices.rows * matrices.columns));
}

int64_t getOrder(const Leading &call) {
  return std::min(call.source.rows, call.source.columns);
}

/// The eigenvectors are then the right singular vectors, not the left.
bool isTall(const Leading &call) {
  return call.source.getHeight() > getOrder(call);
}

} // namespace

BasisFinder::BasisFinder(Gpu &gpu, const Cublas &cublas, const void *image)
    : gpu(gpu), cublas(cublas), cusolver(gpu),
      widen(gpu.getFunction(image, "fusestep_widen_source")),
      store(gpu.getFunction(image, "fusestep_store_basis")) {}

const BasisFinder::Layout &BasisFinder::getLayout(const Leading &call) {
  const int64_t height = call.source.getHeight();
  const int64_t width = call.source.getWidth();
  const int64_t rank = call.basis.getWidth();
  const std::array key = {height, width, rank};
  if (const auto found = layouts.find(key); found != layouts.end())
    return found->second;

  const int64_t order = getOrder(call);
  Layout layout{};
  layout.workLength =
      std::max(cusolver.measureEigenvectors(order),
               isTall(call) ? cusolver.measureOrthonormal(height, rank) : 0);
  layout.bytes = padWorkspace(sizeof(table::Basis));
  const auto take = [&](int64_t count) {
    return std::exchange(layout.bytes,
                         layout.bytes + padWorkspace(count * sizeof(double)));
  };
  layout.widened = take(height * width);
  layout.gram = take(order * order);
  layout.images = take(isTall(call) ? height * rank : 0);
  layout.values = take(order);
  layout.work = take(layout.workLength);
  return layouts[key] = layout;
}

void BasisFinder::find(const Leading &call, Stream stream, std::byte *room) {
  cusolver.begin(stream);
  for (int64_t index = 0; index < call.source.count; ++index)
    findOne(call, index, stream, room);
}

void BasisFinder::findOne(const Leading &call, int64_t index, Stream stream,
                          std::byte *room) {
  const Layout &layout = getLayout(call);
  const auto at = [&](size_t offset) {
    return reinterpret_cast<double *>(room + offset);
  };
  const auto describe = [&](size_t offset, int64_t rows, int64_t columns) {
    return Matrices{at(offset), FUSESTEP_F64, 1, rows, columns, false};
  };
  const auto launch = [&](Function kernel, int64_t blocks) {
    void *argument = static_cast<void *>(&room);
    gpu.driver.launchKernel(kernel, blocks, 1, 1, table::blockThreads, 1, 1, 0,
                            stream, &argument, nullptr);
  };
  const int64_t height = call.source.getHeight();
  const int64_t order = getOrder(call);
  const int64_t rank = call.basis.getWidth();

  const table::Basis record = {
      .source = locate(call.source, index),
      .widened = toAddress(at(layout.widened)),
      .elements = call.source.rows * call.source.columns,
      .vectors = toAddress(at(isTall(call) ? layout.images : layout.gram)),
      .basis = locate(call.basis, index),
      .height = height,
      .rowStride = call.basis.transposed ? 1 : rank,
      .columnStride = call.basis.transposed ? height : 1};
  // The driver has read pageable memory by the time that this returns.
  gpu.driver.memcpyHtoDAsync(room, &record, sizeof record, stream);
  launch(widen, table::divideUp(record.elements, table::chunkItems));

  Matrices source =
      describe(layout.widened, call.source.rows, call.source.columns);
  source.transposed = call.source.transposed;
  const Matrices wide = isTall(call) ? flip(source) : source;
  const double *minusOne = at(offsetof(table::Basis, minusOne));
  int *faults = reinterpret_cast<int *>(room + offsetof(table::Basis, faults));
  const Cusolver::Room rest = {at(layout.values), at(layout.work),
                               layout.workLength};
  // It is negated, so that the leading vectors come first.
  cublas.multiply(wide, flip(wide), describe(layout.gram, order, order),
                  minusOne, nullptr);
  cusolver.findEigenvectors(at(layout.gram), order, rest, faults + 1);
  if (isTall(call)) {
    // The source takes each right vector to a multiple of its left one. QR
    // gives orthonormal vectors even where those are dependent, or zero.
    cublas.multiply(describe(layout.gram, rank, order), wide,
                    describe(layout.images, rank, height), minusOne, nullptr);
    cusolver.orthonormalize(at(layout.images), height, rank, rest, faults + 2);
  }
  launch(store, rank);
}

} // namespace fusestep::runtime::cuda
