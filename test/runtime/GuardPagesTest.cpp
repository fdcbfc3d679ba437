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

using GuardPages = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, GuardPages, testing::ValuesIn(getSampleVariants()));

TEST_P(GuardPages, AreNeverTouched) {
  const Rule rule = loadRule(GetParam().rule);
  // Round each width of a register, a trip, a block, a tile and a thread's
  // share.
  for (const int64_t edge : {2, 4, 8, 16, 32, 64, 256, 512, 4096, 1 << 17})
    for (const int64_t count : {edge - 1, edge, edge + 1})
      for (const bool atEnd : {false, true}) {
        Model plain(rule, GetParam(), {{count}});
        Buffer copy(FUSESTEP_F16, {count});
        plain.optimizer.bind(0, "copy", copy.view());

        Model model(rule, GetParam(), {{count}});
        std::deque<Guarded> buffers;
        const auto guard = [&](const char *name, const Buffer &source,
                               bool writable = true) {
          model.optimizer.bind(
              0, name,
              {buffers.emplace_back(source, atEnd, writable).data, source.dtype,
               source.shape});
        };
        guard("grad", plain.grads[0], /*writable=*/false);
        guard("copy", copy);
        guard("param", plain.weights[0]);
        for (const auto &[name, tensor, paged, perElement] :
             plain.optimizer.stateLayout(0))
          guard(name, Buffer(tensor.dtype, getShape(tensor)));

        for (int step = 0; step < 2; ++step) {
          model.optimizer.step();
          plain.optimizer.step();
        }
        Bytes bytes;
        for (const Guarded &buffer : buffers)
          bytes.append(buffer.data, buffer.size);
        EXPECT_TRUE(sameBits(bytes, plain.grads[0].getBytes() +
                                        copy.getBytes() + plain.getBytes()))
            << count;
      }
}

} // namespace
} // namespace fusestep::test
