// A bundle's file. test/python/test_bundles.py has what it covers and computes.

#include "Support.h"

#include "fusestep/bundle.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusestep::test {
namespace {

Bytes compile(const char *rule, std::vector<const char *> flags = {}) {
  flags.insert(flags.end(), {"emit=bundle", nullptr});
  Bytes bytes;
  const auto keep = [](void *to, const char *data, size_t size) {
    static_cast<Bytes *>(to)->assign(data, size);
  };
  check(fusestep_compile(rule, flags.data(), keep, &bytes));
  return bytes;
}

Rule open(std::string_view bytes) {
  return openBundle(std::as_bytes(std::span(bytes)));
}

/// As a faulty or later compiler might have written it.
Bytes rewrite(Bytes file, std::string_view from, std::string_view to) {
  uint64_t headerBytes = 0;
  std::memcpy(&headerBytes, &file[16], 8);
  headerBytes += to.size() - from.size();
  std::memcpy(&file[16], &headerBytes, 8);
  file.replace(file.find(from), from.size(), to);
  const uint64_t hash = XXH3_64bits(file.data(), file.size() - 8);
  std::memcpy(&file[file.size() - 8], &hash, 8);
  return file;
}

TEST(Bundle, OutlivesItsBytesAndItsFile) {
  Model jit(Variant{}, {{300}});
  const auto path = getScratch() / "a name with spaces";
  Bytes bytes = "?" + compile("adamw");
  writeFile(path, bytes.substr(1));
  Model fromMemory(open(std::string_view(bytes).substr(1)), {}, {{300}});
  Model fromFile(openBundle(path), {}, {{300}});
  std::ranges::fill(bytes, 0);
  writeFile(path, "");
  for (Model *model : {&jit, &fromMemory, &fromFile})
    model->train(2);
  EXPECT_TRUE(sameBits(fromMemory.getBytes(), jit.getBytes()));
  EXPECT_TRUE(sameBits(fromFile.getBytes(), jit.getBytes()));
}

TEST(Bundle, IsTheSameEachTime) {
  EXPECT_TRUE(sameBits(compile("adamw"), compile("adamw")));
}

TEST(Bundle, CoversOtherGradientsCopiesAndALossScale) {
  const auto step = [](const Rule &rule) {
    Model model(rule, {.rule = "lomo"}, {{5}});
    Buffer grad = Buffer::holding({2, 4, 6, 8, 10}, FUSESTEP_F16);
    Buffer copy(FUSESTEP_BF16, {5});
    Buffer scale = Buffer::holding({2});
    const Tensor divisor = scale.view();
    model.optimizer.prepare();
    model.optimizer.bind(0, "grad", grad.view());
    model.optimizer.bind(0, "copy", copy.view());
    model.optimizer.setLossScale(&divisor, nullptr);
    model.optimizer.step();
    return model.getBytes() + copy.getBytes();
  };
  EXPECT_TRUE(fails([&] { step(open(compile("lomo"))); },
                    "with --copy-dtype=bf16 --grad-dtype=f16 --unscale added",
                    FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(
      sameBits(step(open(compile(
                   "lomo", {"copy-dtype=bf16", "grad-dtype=f16", "unscale"}))),
               step(loadRule("lomo"))));
}

TEST(Bundle, ThatIsCutOrChangedAnywhereIsRefused) {
  const Bytes whole = compile("lomo");
  for (size_t at = 0; at < whole.size(); ++at) {
    ASSERT_TRUE(fails([&] { open(std::string_view(whole).substr(0, at)); },
                      at < 32 ? "it is not a fusestep bundle"
                              : "it is truncated or damaged"));
    Bytes changed = whole;
    changed[at] ^= 4;
    ASSERT_TRUE(fails([&] { open(changed); },
                      at < 8    ? "it is not a fusestep bundle"
                      : at < 16 ? "and this runtime reads format 1"
                                : "it is truncated or damaged"));
  }
}

TEST(Bundle, OfALaterReleaseIsRefused) {
  const Bytes whole = compile("lomo");
  EXPECT_TRUE(fails([&] { open(rewrite(whole, R"("abi":)", R"("abi":9)")); },
                    "its kernels have version 9", FUSESTEP_UNSUPPORTED));
  EXPECT_TRUE(fails(
      [&] { open(rewrite(whole, R"("plan_format":)", R"("plan_format":9)")); },
      "its plans have version 9", FUSESTEP_UNSUPPORTED));
}

TEST(Bundle, WithAWrongHeaderIsRefused) {
#ifdef __x86_64__
  const Bytes whole = compile("adamw", {"arch=x86-64"});
#else
  const Bytes whole = compile("adamw", {"arch=neon"});
#endif
  const auto refused = [&](const char *from, const char *to, const char *text,
                           fusestep_status status = FUSESTEP_INVALID) {
    return fails([&] { open(rewrite(whole, from, to)); }, text, status);
  };
  EXPECT_TRUE(refused(R"("bytes":[)", R"("bytes":[999999)", "it is shorter"));
  EXPECT_TRUE(refused(R"("slot":)", R"("slot":999999)", "outside its code"));
  EXPECT_TRUE(
      refused(R"("kernels":[)", R"("kernels":[999999)", "outside its code"));
  EXPECT_TRUE(refused(R"("program":)", R"("program":9)", "is malformed"));
  EXPECT_TRUE(refused(R"("hypers")", R"("others")", "is malformed"));
  EXPECT_TRUE(refused(R"("imports":[{"name":")", R"("imports":[{"name":"no_)",
                      "its kernels call no_", FUSESTEP_SYSTEM));
}

TEST(Bundle, ThatIsMissingIsNamed) {
  EXPECT_TRUE(fails([] { openBundle("absent.bundle"); },
                    "cannot read 'absent.bundle'", FUSESTEP_SYSTEM));
  writeFile(getScratch() / "empty", "");
  EXPECT_TRUE(fails([] { openBundle(getScratch() / "empty"); },
                    "empty': it is not a fusestep bundle"));
}

} // namespace
} // namespace fusestep::test
