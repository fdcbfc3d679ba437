// Memory runs out at each allocation of a call in turn.

#include "Support.h"

#include <dlfcn.h>

#include <atomic>
#include <new>

namespace {

/// The allocations that may still succeed.
std::atomic<int64_t> allowance = INT64_MAX;

/// A linear-algebra library's own needs are beyond the runtime's promise.
bool isForLibrary(void *caller) {
  Dl_info place{};
  return dladdr(caller, &place) != 0 && std::strstr(place.dli_fname, "dnnl");
}

} // namespace

void *operator new(size_t bytes) {
  const bool denied =
      allowance-- <= 0 && !isForLibrary(__builtin_return_address(0));
  if (void *memory = denied ? nullptr : std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}
void *operator new(size_t bytes, const std::nothrow_t &) noexcept {
  return allowance-- <= 0 ? nullptr : std::malloc(bytes);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace fusestep::test {
namespace {

/// Allows `call` more and more allocations, until it succeeds. Each failure
/// must say why, and leave the model as it was.
void starve(Model &model, const std::function<fusestep_status()> &call) {
  const Bytes before = model.getBytes();
  for (int64_t allowed = 0;; ++allowed) {
    allowance = allowed;
    const fusestep_status status = call();
    allowance = INT64_MAX;
    if (status == FUSESTEP_OK)
      return;
    ASSERT_EQ(status, FUSESTEP_OUT_OF_MEMORY) << fusestep_last_error();
    ASSERT_TRUE(sameBits(model.getBytes(), before)) << allowed;
  }
}

struct OutOfMemory : testing::TestWithParam<Variant> {
  OutOfMemory() {
    for (Model *each : {&model, &twin}) {
      each->optimizer.setThreads(2);
      if (std::string_view(GetParam().rule) == "galore")
        each->optimizer.setOption(0, "rank", 4);
      // The compiler cannot survive a lack of memory, and is done after this.
      each->optimizer.prepare();
    }
  }

  std::vector<Shape> shapes = {{40, 70}, {300, 250}, {9, 3}};
  Model model{GetParam(), shapes};
  Model twin{GetParam(), shapes};
};

TEST_P(OutOfMemory, InAStepChangesNothing) {
  for (int step = 0; step < 2; ++step) {
    twin.train(1);
    model.drawGradients();
    starve(model, [&] { return fusestep_step(model.optimizer.get()); });
    EXPECT_TRUE(sameBits(model.getBytes(), twin.getBytes()));
  }
}

TEST_P(OutOfMemory, InARestoreChangesNothing) {
  const std::string path = getScratch() / "state";
  twin.train(1);
  starve(twin,
         [&] { return fusestep_save(twin.optimizer.get(), path.c_str()); });
  starve(model,
         [&] { return fusestep_restore(model.optimizer.get(), path.c_str()); });
  EXPECT_TRUE(sameBits(readAllState(model.optimizer, 1),
                       readAllState(twin.optimizer, 1)));
}

INSTANTIATE_TEST_SUITE_P(
    , OutOfMemory,
    testing::Values(Variant{.format = "dynamic8", .clipped = true},
                    Variant{.rule = "automagic4"}, Variant{.rule = "muon"},
                    Variant{.rule = "galore"}),
    testing::PrintToStringParamName());

} // namespace
} // namespace fusestep::test
