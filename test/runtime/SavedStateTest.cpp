// Saving and restoring.

#include "Support.h"

#include <csignal>
#include <sys/resource.h>

namespace fusestep::test {
namespace {

std::string getPath() { return getScratch() / "state"; }

/// Leaves `to` with the weights and the coming gradients of `from`.
void copyWeights(const Model &from, Model &to) {
  for (size_t i = 0; i < from.weights.size(); ++i)
    to.weights[i].assign(from.weights[i].getValues());
  to.draws = from.draws;
}

using Resume = testing::TestWithParam<Variant>;
INSTANTIATE_TEST_SUITE_P(, Resume, testing::ValuesIn(getSampleVariants()));

TEST_P(Resume, IsBitIdenticalWhoeverOwnsTheState) {
  const std::vector<Shape> shapes = {{4}, {7, 75}, {}, {0}};
  for (const int stepsBefore : {0, 3})
    for (const bool used : {false, true}) {
      Model first(GetParam(), shapes);
      first.optimizer.setHyper(0, "weight_decay", 0.1 + 0.2);
      first.optimizer.unbind(0, "grad");
      first.train(stepsBefore);
      first.optimizer.save(getPath());

      Model second(GetParam(), shapes);
      if (used) {
        second.ownState(1);
        second.train(2);
      }
      second.optimizer.restore(getPath());
      copyWeights(first, second);
      first.optimizer.bind(0, "grad", first.grads[0].view());
      first.train(3);
      second.train(3);
      EXPECT_TRUE(sameBits(second.getBytes(), first.getBytes()))
          << stepsBefore << ' ' << used;
    }
}

TEST(SavedState, IsInRowMajorOrder) {
  // More than the megabyte that is written at a time.
  constexpr int64_t count = 300'001;
  Model plain({}, {{count}});
  plain.train(1);
  plain.optimizer.save(getPath());
  const Bytes file = readFile(getPath());

  Model reversed({}, {{count}});
  Floats state(count);
  reversed.optimizer.bind(0, "exp_avg",
                          {&state.back(), FUSESTEP_F32, {count}, {-1}});
  reversed.optimizer.restore(getPath());
  EXPECT_TRUE(Floats(state.rbegin(), state.rend()) ==
              readState(plain.optimizer, 0, "exp_avg").getValues());
  reversed.optimizer.save(getPath());
  EXPECT_TRUE(sameBits(readFile(getPath()), file));
}

TEST(SavedState, IsTheSameInAnyLocale) {
  struct Grouped : std::numpunct<char> {
    std::string do_grouping() const override { return "\3"; }
  };
  Model model({}, {{1000}});
  model.train(1);
  model.optimizer.save(getPath());
  const Bytes file = readFile(getPath());
  const std::locale usual = std::locale::global({std::locale(), new Grouped});
  EXPECT_NO_THROW(model.optimizer.restore(getPath()));
  model.optimizer.save(getPath());
  std::locale::global(usual);
  EXPECT_TRUE(sameBits(readFile(getPath()), file));
}

/// A good file, for tests to spoil or to give to the wrong optimizer.
struct WrongFile : testing::Test {
  WrongFile() {
    saved.optimizer.setHyper(0, "lr", 0.5);
    saved.train(2);
    saved.optimizer.save(getPath());
    file = readFile(getPath());
  }

  /// Also checks that all that the optimizer would save is as it was.
  static void expectRefusal(Model &model, const std::string &text) {
    const std::string probe = getScratch() / "probe";
    model.train(1);
    model.optimizer.save(probe);
    const Bytes before = readFile(probe);
    EXPECT_TRUE(fails([&] { model.optimizer.restore(getPath()); },
                      "cannot restore '" + getPath() + "': " + text));
    model.optimizer.save(probe);
    EXPECT_TRUE(sameBits(readFile(probe), before));
  }

  const std::vector<Shape> shapes = {{2}, {2, 3}};
  Model saved{{}, shapes};
  Bytes file;
};

TEST_F(WrongFile, Rule) {
  Model model({.rule = "adam"}, shapes);
  expectRefusal(model,
                R"(the saved rule is "adamw", and the optimizer's is "adam")");
}

TEST_F(WrongFile, Shape) {
  Model model({}, {{2}, {3, 2}});
  expectRefusal(
      model,
      R"(parameter 1 of group 0: the saved shape is "[2, 3]", and the optimizer's is "[3, 2]")");
}

TEST_F(WrongFile, FormatOrOption) {
  Model narrow({.format = "dynamic8"}, shapes);
  expectRefusal(narrow, "parameter 0 of group 0: the saved settings");
  Model ascending({}, shapes);
  ascending.optimizer.setOption(0, "maximize", 1);
  expectRefusal(ascending, "parameter 0 of group 0: the saved settings");
}

TEST_F(WrongFile, NumberOfParametersOrGroups) {
  Model model({}, {{2}});
  expectRefusal(
      model, "the saved number of parameters is 2, and the optimizer's is 1");
  model.optimizer.addGroup();
  expectRefusal(model,
                "the saved number of groups is 1, and the optimizer's is 2");
}

TEST_F(WrongFile, NewerFormat) {
  file[8] = 2;
  writeFile(getPath(), file);
  expectRefusal(saved, "it has format 2, and this runtime reads format 1");
}

TEST_F(WrongFile, SomethingElse) {
  writeFile(getPath(), Bytes(100, 'x'));
  expectRefusal(saved, "it is not saved fusestep state");
}

TEST_F(WrongFile, Extended) {
  writeFile(getPath(), file + '\0');
  expectRefusal(saved, "it is truncated or damaged");
}

TEST_F(WrongFile, TruncatedOrFlippedAnywhere) {
  saved.train(1);
  const Bytes before = saved.getBytes();
  const std::string path = getPath();
  const auto restore = [&] { saved.optimizer.restore(path); };
  for (size_t at = 0; at < file.size(); ++at) {
    writeFile(path, file.substr(0, at));
    ASSERT_TRUE(fails(restore, at < 32 ? "not saved fusestep state"
                                       : "truncated or damaged"))
        << at;
    Bytes flipped = file;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    writeFile(path, flipped);
    ASSERT_TRUE(
        fails(restore, at < 16 ? "cannot restore" : "truncated or damaged"))
        << at;
  }
  EXPECT_TRUE(sameBits(saved.getBytes(), before));
}

TEST_F(WrongFile, LeavesNoStateBehind) {
  Model model({}, {{2}, {7}});
  ASSERT_TRUE(
      fails([&] { model.optimizer.restore(getPath()); }, "the saved shape"));
  model.optimizer.setStateFormat(0, "bf16");
  EXPECT_NO_THROW(model.optimizer.step());
}

TEST(SavedState, NamesAPathThatCannotBeUsed) {
  Model model({}, {{2}});
  const std::string directory = getScratch();
  for (const std::string &path : {directory + "/missing/state", directory}) {
    EXPECT_TRUE(fails([&] { model.optimizer.save(path); },
                      "cannot write '" + path + "': ", FUSESTEP_SYSTEM));
    EXPECT_TRUE(fails([&] { model.optimizer.restore(path); },
                      "cannot read '" + path + "': ", FUSESTEP_SYSTEM));
  }
}

TEST(SavedState, FailingPartWayLeavesTheOldFileAndNoOther) {
  Model model({}, {{1000}});
  const std::string path = getPath();
  model.optimizer.save(path);
  const Bytes old = readFile(path);
  model.train(1);
  // A limit on size stops even root, whom permissions do not.
  EXPECT_TRUE(holdsInChild([&] {
    const rlimit limit = {.rlim_cur = 4096, .rlim_max = 4096};
    return std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR &&
           setrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           fails([&] { model.optimizer.save(path); }, "cannot write",
                 FUSESTEP_SYSTEM);
  }));
  EXPECT_TRUE(sameBits(readFile(path), old));
  EXPECT_EQ(
      std::distance(std::filesystem::directory_iterator(getScratch()), {}), 1);
}

} // namespace
} // namespace fusestep::test
