// Memory runs out: at each of the runtime's allocations in turn, and at a limit
// on the address space for the compiler.

#include "Support.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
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
      // The compiler cannot see this kind of shortage coming, so it runs now.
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

/// What the allocator has handed out, and not had back.
int64_t countLiveBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int64_t measureWorkspace(const char *rule, const std::vector<Shape> &shapes,
                         std::initializer_list<int> threads) {
  Model model({.rule = rule}, shapes);
  if (std::string_view(rule) == "galore")
    model.optimizer.setOption(0, "rank", 4);
  model.optimizer.prepare();
  const int64_t before = countLiveBytes();
  for (const int count : threads) {
    model.optimizer.setThreads(count);
    model.train(1);
  }
  int64_t state = 0;
  for (size_t param = 0; param < shapes.size(); ++param)
    state += readAllState(model.optimizer, param).size();
  return countLiveBytes() - before - state;
}

TEST(Workspace, DoesNotGrowWithTheModel) {
  const Shape shape = {16, 8192};
  for (const char *rule : {"muon", "galore"}) {
    // Libraries keep some memory from their first calls.
    measureWorkspace(rule, {shape, shape}, {2});
    const int64_t few = measureWorkspace(rule, std::vector(20, shape), {2});
    EXPECT_LT(measureWorkspace(rule, std::vector(60, shape), {2}),
              few + (countElements(shape) * getSize(FUSESTEP_F32)))
        << rule;
  }
}

TEST(Workspace, OfABatchIsNotMultipliedByMoreThreads) {
  const std::vector<Shape> shapes = {{600, 600}, {600, 600}, {9, 8}, {9, 8}};
  EXPECT_LT(measureWorkspace("galore", shapes, {2, 64}), 64 << 20);
}

TEST(RefusedParam, TakesNoNumber) {
  Model model({});
  Floats weight = {1};
  const Tensor view(weight);
  const fusestep_tensor tensor = view.describe();
  for (size_t expected = 0; expected < 20; ++expected) {
    size_t number = 0;
    starve(model, [&] {
      return fusestep_add_param(model.optimizer.get(), 0, "w", &tensor,
                                &number);
    });
    EXPECT_EQ(number, expected);
  }
}

/// Runs `call` with only so much more address space allowed.
fusestep_status confine(rlim_t spare,
                        const std::function<fusestep_status()> &call) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit usual{};
  getrlimit(RLIMIT_AS, &usual);
  const rlimit tight = {(pages * getpagesize()) + spare, usual.rlim_max};
  setrlimit(RLIMIT_AS, &tight);
  const fusestep_status status = call();
  setrlimit(RLIMIT_AS, &usual);
  return status;
}

TEST(Compiler, NeedsNoRoomToOpenABundle) {
  std::string path = getScratch() / "small.bundle";
  const auto keep = [](void *to, const char *data, size_t size) {
    std::ofstream(static_cast<const char *>(to), std::ios::binary)
        << std::string_view(data, size);
  };
  const std::array<const char *, 2> flags = {"emit=bundle", nullptr};
  check(fusestep_compile("lomo", flags.data(), keep, path.data()));
  EXPECT_TRUE(holdsInChild([&] {
    fusestep_rule *rule = nullptr;
    return confine(rlim_t{32} << 20, [&] {
             return fusestep_rule_load(path.c_str(), &rule);
           }) == FUSESTEP_OK;
  }));
}

TEST(Compiler, RefusesToStartWithoutRoomAndThenCarriesOn) {
  EXPECT_TRUE(holdsInChild([] {
    setenv("FUSESTEP_CACHE_DIR", getScratch().c_str(), /*replace=*/1);
    // No other test has left its kernels in this process.
    const Rule rule = loadSpec(R"(
      optim.rule @confined(%p: param, %g: grad) {
        %lr = optim.hyper "lr" = 1 in [0, inf)
        optim.update %p = %g
      })");
    Model model(rule, {}, {{9}});
    model.optimizer.setThreads(1);
    model.drawGradients();
    const Bytes before = model.weights[0].getBytes();
    const auto step = [&] { return fusestep_step(model.optimizer.get()); };
    const auto load = [] {
      fusestep_rule *loaded = nullptr;
      return fusestep_rule_load("adamw", &loaded);
    };
    constexpr rlim_t mebibyte = 1 << 20;
    for (const rlim_t spare : {mebibyte / 4, mebibyte, 2 * mebibyte})
      if (confine(spare, step) != FUSESTEP_OUT_OF_MEMORY ||
          confine(spare, load) != FUSESTEP_OUT_OF_MEMORY ||
          model.weights[0].getBytes() != before)
        return false;
    // Once it is compiled, a step needs no such room.
    return confine(260 * mebibyte, step) == FUSESTEP_OK &&
           confine(mebibyte, step) == FUSESTEP_OK &&
           model.weights[0].getBytes() == model.grads[0].getBytes();
  }));
}

} // namespace
} // namespace fusestep::test
