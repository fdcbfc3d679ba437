// No kernel may touch a byte outside its buffers. qemu 7.2 faults on masked
// loads that real CPUs allow, so these run only natively.

#include "Support.h"

#include <sys/mman.h>
#include <unistd.h>

namespace fusestep::test {
namespace {

/// A copy of a buffer with a page that faults just before it, or just after.
class Guarded {
public:
  Guarded(const Buffer &source, bool atEnd, bool writable)
      : size(std::ssize(source.memory)), room((size + page - 1) / page * page),
        pages(room + (2 * page)),
        data(pages.open(atEnd ? page + room - size : page, size,
                        PROT_READ | PROT_WRITE)) {
    std::ranges::copy(source.memory, data);
    if (!writable)
      pages.open(page, room, PROT_READ);
  }

  const int64_t page = getpagesize();
  const int64_t size;
  const int64_t room;
  Reservation pages;
  char *const data;
};

/// Compares steps over guarded buffers with steps over plain ones.
void expectUntouched(const Rule &rule, const Variant &variant,
                     const Shape &shape) {
  for (const bool atEnd : {false, true}) {
    Model plain(rule, variant, {shape});
    Buffer copy(FUSESTEP_F16, shape);
    plain.optimizer.bind(0, "copy", copy.view());

    Model model(rule, variant, {shape});
    std::deque<Guarded> buffers;
    const auto guard = [&](const Buffer &source, bool writable = true) {
      return Tensor(buffers.emplace_back(source, atEnd, writable).data,
                    source.dtype, source.shape);
    };
    model.optimizer.bind(0, "grad", guard(plain.grads[0], /*writable=*/false));
    model.optimizer.bind(0, "copy", guard(copy));
    model.optimizer.bind(0, "param", guard(plain.weights[0]));
    for (const auto &[name, tensor, paged, perElement] :
         plain.optimizer.stateLayout(0))
      model.optimizer.bind(0, name, guard({tensor.dtype, getShape(tensor)}));
    for (const fusestep_state &state : plain.optimizer.groupStateLayout(0))
      model.optimizer.bindGroup(0, state.name, guard({FUSESTEP_F64, {}}));

    for (int step = 0; step < 2; ++step) {
      model.optimizer.step();
      plain.optimizer.step();
    }
    Bytes bytes;
    for (const Guarded &buffer : buffers)
      bytes.append(buffer.data, buffer.size);
    EXPECT_TRUE(sameBits(bytes, plain.grads[0].getBytes() + copy.getBytes() +
                                    plain.getBytes()))
        << testing::PrintToString(shape);
  }
}

using GuardPages = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, GuardPages, testing::ValuesIn(getSampleVariants()));

TEST_P(GuardPages, AreNeverTouched) {
  const Rule rule = loadRule(GetParam().rule);
  // Round each width of a register, a trip, a block, a tile and a thread's
  // share.
  for (const int64_t edge : {2, 4, 8, 16, 32, 64, 256, 512, 4096, 1 << 17})
    for (const int64_t count : {edge - 1, edge, edge + 1})
      expectUntouched(rule, GetParam(), {count});
}

using GuardedGrids = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, GuardedGrids,
                         testing::ValuesIn(getPhasedVariants()));

TEST_P(GuardedGrids, AreNeverLeft) {
  const Rule rule = loadRule(GetParam().rule);
  for (const int64_t matrices : {1, 59})
    for (const int64_t rows : {1, 3, 17})
      for (const int64_t columns : {1, 2, 3, 7, 8, 9, 17, 31, 32, 33, 40})
        expectUntouched(rule, GetParam(), {matrices, rows, columns});
  for (const Shape &shape : std::vector<Shape>{
           {1, 2, 513}, {1, 1031, 3}, {2, 1025, 8}, {3, 1025, 3}})
    expectUntouched(rule, GetParam(), shape);
}

} // namespace
} // namespace fusestep::test
