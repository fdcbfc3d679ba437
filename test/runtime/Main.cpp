// Keeps all that the tests write inside the build tree, however they are run.

#include "Support.h"

#include <cstdlib>

namespace fusestep::test {

std::filesystem::path getScratch() {
  const testing::TestInfo &test =
      *testing::UnitTest::GetInstance()->current_test_info();
  const auto path = std::filesystem::path(FUSESTEP_SCRATCH_DIR) /
                    test.test_suite_name() / test.name();
  static const testing::TestInfo *emptiedFor = nullptr;
  if (std::exchange(emptiedFor, &test) != &test)
    std::filesystem::remove_all(path);
  std::filesystem::create_directories(path);
  return path;
}

} // namespace fusestep::test

int main(int argc, char **argv) {
  setenv("FUSESTEP_CACHE_DIR", FUSESTEP_TEST_CACHE_DIR, /*replace=*/1);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
