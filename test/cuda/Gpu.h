// What the tests on the stand-in driver share.

#ifndef FUSESTEP_TEST_CUDA_GPU_H
#define FUSESTEP_TEST_CUDA_GPU_H

#include "../runtime/Support.h"
#include "standin/Api.h"

#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace fusestep::test {

/// Points fusestep at the stand-in, and fails on a fault that the test ignored.
class GpuTest : public testing::Test {
protected:
  GpuTest();
  void TearDown() override;
};

CUcontext getContext(int device);
CUcontext getCurrentContext();

/// Makes a device current for a scope.
class OnDevice {
public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice &) = delete;
  ~OnDevice();
};

class Stream {
public:
  explicit Stream(int device = 0, unsigned flags = CU_STREAM_NON_BLOCKING);
  Stream(const Stream &) = delete;
  ~Stream();

  operator CUstream() const { return handle; }

private:
  int device;
  CUstream handle = nullptr;
};

/// Device memory of exactly the size of its first contents.
class GpuMemory {
public:
  explicit GpuMemory(const Bytes &bytes, int device = 0);
  GpuMemory(const GpuMemory &) = delete;
  ~GpuMemory();

  /// Only queues the write.
  void write(const Bytes &bytes, CUstream stream = nullptr) const;
  /// Waits for this stream alone.
  Bytes read(CUstream stream = nullptr) const;
  /// Waits for nothing, which only the stand-in allows.
  Bytes peek() const { return {data, data + size}; }
  Tensor view(fusestep_dtype dtype, const Shape &shape) const {
    return Tensor(data, dtype, shape).onGpu(device);
  }

  char *data = nullptr;
  size_t size;
  int device;
};

/// What `action` queues on a stream of device 0, captured as PyTorch does it.
class Graph {
public:
  Graph(CUstream stream, const std::function<void()> &action);
  Graph(const Graph &) = delete;
  ~Graph();

  void replay();

private:
  CUstream stream;
  CUgraphExec executable = nullptr;
};

/// How much one of the stand-in's counters rises during `action`.
long long countDuring(const char *counter, const std::function<void()> &action);

/// A step's refusal must leave the caller's capture valid, and empty.
void expectCaptureRefused(Optimizer &optimizer, CUstream stream);

/// A state that is one f64, of a parameter or a group. Nothing is waited for.
double readNumber(std::span<const fusestep_state> states,
                  std::string_view name);

/// Where the elements of a matrix lie amid filler.
struct Layout {
  Bytes scatter(const Buffer &matrix) const;
  Tensor view(const GpuMemory &memory, const Buffer &matrix) const;

  int64_t origin, rowStride, columnStride;
};

/// The same model on the CPU and on a GPU.
struct Twins {
  Twins(const Variant &variant, const std::vector<Shape> &shapes,
        int device = 0, CUstream stream = nullptr);
  Twins(const Rule &rule, const Variant &variant,
        const std::vector<Shape> &shapes, int device = 0,
        CUstream stream = nullptr);

  void setOption(const char *name, int64_t value);
  void setHyper(const char *name, double value);
  void setLearningRate(double rate) { setHyper("lr", rate); }
  /// Queues new gradients for the GPU, and steps the CPU with them.
  void advanceCpu();
  /// Queues steps, without waiting.
  void train(int steps);
  /// Gives the GPU alone this gradient.
  void setGradient(size_t param, const Floats &values) const;
  /// As Model::getBytes, after a wait for the model's stream alone.
  Bytes getBytes();
  testing::AssertionResult agree() {
    return sameBits(getBytes(), cpu.getBytes());
  }

  Model cpu;
  std::deque<GpuMemory> weights, grads;
  Optimizer optimizer;
  int device;
  CUstream stream;
};

} // namespace fusestep::test

#endif // FUSESTEP_TEST_CUDA_GPU_H
