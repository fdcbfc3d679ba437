// Rules that call cuBLAS and cuSOLVER.

#include "Gpu.h"
#include "fusestep/shards.h"
#include "standin/Libraries.h"

#include <limits>

namespace fusestep::test {
namespace {

using Matrices = GpuTest;

constexpr double f32Unit = 0x1p-24, bf16Unit = 0x1p-8;
constexpr int64_t rank = 4;

Floats readWeight(const Twins &twins, size_t param) {
  Buffer copy = twins.cpu.weights[param];
  std::ranges::copy(twins.weights[param].read(twins.stream),
                    copy.memory.begin());
  return copy.getValues();
}

double getDistance(const Floats &a, const Floats &b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i)
    sum += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(sum);
}

/// The targets must end within `error` of the distance travelled, beside a
/// rounding of the weight by each at each step.
void expectAlike(Twins &twins, int steps, double error) {
  const std::deque<Buffer> starts = twins.cpu.weights;
  twins.train(steps);
  for (size_t param = 0; param < starts.size(); ++param) {
    const Floats start = starts[param].getValues(),
                 end = twins.cpu.weights[param].getValues();
    EXPECT_LE(getDistance(readWeight(twins, param), end),
              error * getDistance(start, end) +
                  2 * steps * f32Unit * getDistance(end, Floats(end.size())))
        << testing::PrintToString(starts[param].shape);
  }
}

/// Tall, wide, stacked, a row, and none.
std::vector<Shape> getMuonShapes() {
  return {{70, 9}, {9, 70}, {3, 24, 7}, {1, 33}, {0, 5}};
}

/// Each of the 15 products rounds once, and sums 70 terms at most in f32. With
/// singular values as close as those of these matrices the iteration stays near
/// its fixed points, where a step amplifies an error about twice, and the
/// errors add as a random walk.
double getMuonError(double unit) {
  return std::sqrt(15) * 4 * (unit + std::sqrt(70) * f32Unit);
}

TEST_F(Matrices, TheStandinMultipliesByColumnsAndRejectsMisuse) {
  const OnDevice scope(0);
  const GpuMemory a(encode({1, 2, 3, 4}, FUSESTEP_F32)),
      b(encode({1, 10}, FUSESTEP_F32)), c(encode({NAN, NAN}, FUSESTEP_F32)),
      foreign(encode({1, 10}, FUSESTEP_F32), 1);
  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cublasCreate_v2(&handle), CUBLAS_STATUS_SUCCESS);
  const float one = 1, zero = 0;
  const auto multiply = [&](int leading, const GpuMemory &vector) {
    return cublasGemmStridedBatchedEx(
        handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 2, &one, a.data, CUDA_R_32F,
        leading, 0, vector.data, CUDA_R_32F, 2, 0, &zero, c.data, CUDA_R_32F, 2,
        0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  EXPECT_EQ(multiply(2, b), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(c.read(), encode({31, 42}, FUSESTEP_F32));
  EXPECT_EQ(multiply(1, b), CUBLAS_STATUS_INVALID_VALUE) << "columns overlap";
  EXPECT_EQ(multiply(3, b), CUBLAS_STATUS_INVALID_VALUE) << "out of bounds";
  EXPECT_EQ(multiply(2, c), CUBLAS_STATUS_INVALID_VALUE) << "in place";
  EXPECT_EQ(multiply(2, foreign), CUBLAS_STATUS_INVALID_VALUE);
  cublasSetPointerMode_v2(handle, CUBLAS_POINTER_MODE_DEVICE);
  EXPECT_EQ(multiply(2, b), CUBLAS_STATUS_INVALID_VALUE) << "host factors";
  EXPECT_EQ(cublasDestroy_v2(handle), CUBLAS_STATUS_SUCCESS);
}

TEST_F(Matrices, MuonInF32MatchesTheCpu) {
  const Stream stream;
  Twins twins({.rule = "muon"}, getMuonShapes(), 0, stream);
  twins.setOption("ns_bf16", 0);
  expectAlike(twins, 3, getMuonError(f32Unit));
}

TEST_F(Matrices, TensorsOfOneShapeShareTheirProducts) {
  std::vector<Shape> shapes;
  for (int i = 0; i < 3; ++i)
    shapes.insert(shapes.end(),
                  {{72, 8}, {8, 72}, {2, 24, 4}, {0, 8}, {40, 8}});
  Twins twins({.rule = "muon"}, shapes);
  expectAlike(twins, 2, getMuonError(bf16Unit));
  EXPECT_EQ(countDuring("products", [&] { twins.optimizer.step(); }), 4 * 15);
}

TEST_F(Matrices, NothingIsStackedBesideAShard) {
  Twins twins({.rule = "muon"}, {{40, 8}, {40, 8}, {2, 24, 4}});
  const Shape whole = {4, 24, 4};
  const fusestep_cut cut = {.axis = 0, .team = 0, .members = 2, .member = 0};
  const std::array peers = {0, 1};
  const fusestep_shard shard = {3, whole.data(), 1, &cut, peers.data()};
  ASSERT_EQ(fusestep_set_shard(twins.optimizer.get(), 2, &shard), FUSESTEP_OK);
  EXPECT_EQ(countDuring("products", [&] { twins.optimizer.step(); }), 3 * 15);
}

TEST_F(Matrices, AStackWouldMisalignOddShapes) {
  Twins twins({.rule = "muon"}, {{33, 7}, {33, 7}});
  expectAlike(twins, 2, getMuonError(bf16Unit));
  EXPECT_EQ(countDuring("products", [&] { twins.optimizer.step(); }), 2 * 15);
}

TEST_F(Matrices, MuonWith8BitStateMatchesTheCpu) {
  Twins twins({.rule = "muon", .format = "dynamic8"}, {{70, 9}, {3, 24, 7}}, 1);
  expectAlike(twins, 3, getMuonError(bf16Unit));
  for (const size_t param : {0, 1})
    EXPECT_TRUE(sameBits(readAllState(twins.optimizer, param),
                         readAllState(twins.cpu.optimizer, param)));
}

TEST_F(Matrices, MuonNeverWaitsAndObeysAnOverflow) {
  Twins skipping({.rule = "muon"}, {{70, 9}}),
      plain({.rule = "muon"}, {{70, 9}});
  const GpuMemory overflow(encode({0}, FUSESTEP_F32));
  const Tensor flag = overflow.view(FUSESTEP_F32, {});
  skipping.optimizer.setLossScale(nullptr, &flag);
  for (int step = 0; step < 2; ++step) {
    plain.train(1);
    skipping.advanceCpu();
    for (const float value : {1, 0}) {
      overflow.write(encode({value}, FUSESTEP_F32));
      EXPECT_EQ(countDuring("host_waits", [&] { skipping.optimizer.step(); }),
                0);
    }
  }
  EXPECT_TRUE(sameBits(skipping.getBytes(), plain.getBytes()));
}

TEST_F(Matrices, MuonCanBeCaptured) {
  const Stream stream;
  Twins replayed({.rule = "muon"}, {{70, 9}}, 0, stream),
      plain({.rule = "muon"}, {{70, 9}});
  replayed.train(1);
  Graph graph(stream, [&] { replayed.optimizer.step(); });
  for (int step = 0; step < 2; ++step) {
    replayed.advanceCpu();
    graph.replay();
  }
  plain.train(3);
  EXPECT_TRUE(sameBits(replayed.getBytes(), plain.getBytes()));
}

TEST_F(Matrices, ScratchDoesNotGrowWithTheModel) {
  const auto countScratch = [](size_t tensors) {
    Twins twins({.rule = "muon"}, std::vector<Shape>(tensors, {8192, 2}));
    twins.setOption("ns_steps", 1);
    const long long state = tensors * 8192 * 2 * sizeof(float);
    return countDuring("allocated_bytes", [&] { twins.optimizer.step(); }) -
           state;
  };
  // Eight of these fill a batch. Only the table grows, by less than a matrix.
  EXPECT_LT(countScratch(16) - countScratch(9), 8192 * 2 * 4);
}

struct Galore : Twins {
  explicit Galore(const std::vector<Shape> &shapes, const char *format = "f32",
                  CUstream stream = nullptr)
      : Twins({.rule = "galore", .format = format}, shapes, 0, stream) {
    setOption("rank", rank);
    setHyper("update_proj_gap", 3);
    // Adam's ratio then has a slope of at most 1, and amplifies no error.
    setHyper("eps", 1);
  }

  Floats readBasis() {
    EXPECT_OK(standin_synchronize());
    return readState(optimizer, 0, "basis").getValues();
  }
};

/// The CPU rounds the eigenvectors, their images and Q to f32, and then come
/// two products. None sums more than 40 terms.
constexpr double galoreError = 5 * 40 * f32Unit;

TEST_F(Matrices, GaloreMatchesTheCpuThroughRefreshes) {
  const Stream stream;
  for (const int shorterSide : {0, 1}) {
    Galore twins({{40, 12}, {12, 40}, {12, 12}}, "f32", stream);
    twins.setOption("shorter_side", shorterSide);
    expectAlike(twins, 7, galoreError);
    for (const size_t param : {0, 1, 2})
      EXPECT_LE(getDistance(
                    readState(twins.optimizer, param, "basis").getValues(),
                    readState(twins.cpu.optimizer, param, "basis").getValues()),
                galoreError * std::sqrt(rank));
  }
}

/// It holds while no moment lies within that error of the border of two codes.
TEST_F(Matrices, GaloreWith8BitStateMatchesTheCpu) {
  Galore twins({{40, 12}}, "dynamic8");
  expectAlike(twins, 5, galoreError);
}

TEST_F(Matrices, GaloreWaitsOnceBetweenRefreshesAndRefusesCapture) {
  const Stream stream;
  Galore twins({{40, 12}, {30, 8}, {20, 9}}, "f32", stream);
  twins.train(1);
  EXPECT_EQ(countDuring("host_waits", [&] { twins.optimizer.step(); }), 1);
  expectCaptureRefused(twins.optimizer, stream);
}

TEST_F(Matrices, AnOverflowStopsCallsThatWorkInPlace) {
  Galore twins({{40, 12}});
  const GpuMemory overflow(encode({0}, FUSESTEP_F32));
  const Tensor flag = overflow.view(FUSESTEP_F32, {});
  twins.optimizer.setLossScale(nullptr, &flag);
  twins.train(1);
  const Bytes before = twins.getBytes();
  overflow.write(encode({1}, FUSESTEP_F32));
  // The guard that the first step left still asks for a refresh.
  twins.train(1);
  EXPECT_TRUE(sameBits(twins.getBytes(), before));
}

TEST_F(Matrices, AGradientThatIsNotFiniteLeavesTheBasis) {
  Galore twins({{40, 12}});
  twins.setHyper("update_proj_gap", 1);
  twins.train(1);
  const Floats basis = twins.readBasis();
  for (const float spoiler : {NAN, -INFINITY}) {
    Floats grad = makeNoise(480, 9);
    grad.back() = spoiler;
    twins.setGradient(0, grad);
    twins.optimizer.step();
    EXPECT_TRUE(std::isfinite(getDistance(readWeight(twins, 0), Floats(480))));
    EXPECT_EQ(twins.readBasis(), basis);
  }
}

TEST_F(Matrices, ABasisIsOrthonormalWhateverTheRankAndScale) {
  Galore twins({{40, 12}});
  twins.setHyper("update_proj_gap", 1);
  using Limits = std::numeric_limits<float>;
  for (const float value : {0.0F, -1.0F, Limits::max(), Limits::denorm_min()}) {
    SCOPED_TRACE(value);
    twins.setGradient(0, Floats(480, value));
    twins.optimizer.step();
    const Floats basis = twins.readBasis();
    for (int64_t pair = 0; pair < rank * rank; ++pair) {
      const int64_t i = pair / rank, j = pair % rank;
      double dot = 0;
      for (int64_t row = 0; row < 40; ++row)
        dot += double{basis[row * rank + i]} * basis[row * rank + j];
      EXPECT_NEAR(dot, i == j, 2 * f32Unit);
    }
    if (value != 0)
      EXPECT_NEAR(basis[0], 1 / std::sqrt(40), f32Unit);
  }
}

TEST_F(Matrices, ALibraryIsNeededOnlyByRulesThatCallIt) {
  const auto expectRefused = [](Twins &twins, const char *variable) {
    const Bytes before = twins.weights[0].read();
    EXPECT_TRUE(fails([&] { twins.train(1); }, variable, FUSESTEP_SYSTEM));
    EXPECT_TRUE(sameBits(twins.weights[0].read(), before));
  };
  setenv("FUSESTEP_CUSOLVER", "/no/such/library.so", /*replace=*/1);
  Galore galore({{40, 12}});
  expectRefused(galore, "FUSESTEP_CUSOLVER");
  Twins served({.rule = "muon"}, {{70, 9}});
  expectAlike(served, 1, getMuonError(bf16Unit));

  setenv("FUSESTEP_CUBLAS", "/no/such/library.so", /*replace=*/1);
  Twins muon({.rule = "muon"}, {{70, 9}});
  expectRefused(muon, "FUSESTEP_CUBLAS");
  Twins adamw(Variant{}, {{70, 9}});
  adamw.train(1);
  EXPECT_TRUE(adamw.agree());
}

} // namespace
} // namespace fusestep::test
