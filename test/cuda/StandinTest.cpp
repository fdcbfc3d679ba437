// The stand-in is strict. Without that, passing on it would mean nothing.

#include "Gpu.h"

#include <numeric>

namespace fusestep::test {
namespace {

constexpr const char *kernels = R"(
#define KERNEL(name) extern "C" __global__ void name(float *p)
struct __align__(16) Vector { float x[4]; };
static __device__ const float table[] = {1, 2, 3};
extern "C" __global__ void __launch_bounds__(128) bump(float *p) {
  p[blockIdx.x * 128 + threadIdx.x] += table[0];
}
KERNEL(load) { Vector v = *reinterpret_cast<const Vector *>(p); }
KERNEL(store) { *reinterpret_cast<Vector *>(p) = Vector{}; }
KERNEL(pastTable) { const float *q = table; *p = q[3]; }
KERNEL(pastLocal) { float a[4]; float *q = a; q[4 + threadIdx.x] = 1; }
KERNEL(sum) {
  float v = p[threadIdx.x];
  for (int lane = 1; lane < 32; lane *= 2)
    v += __shfl_xor_sync(~0u, v, lane);
  p[threadIdx.x] = v;
}
KERNEL(spread) { p[threadIdx.x] = __shfl_sync(~0u, p[threadIdx.x], 3, 16); }
KERNEL(diverge) { if (threadIdx.x != 7) __shfl_sync(~0u, 1.0f, 0, 32); }
KERNEL(readUnnamed) { if (threadIdx.x < 16) __shfl_sync(0xffffu, 1.0f, 20, 32); }
KERNEL(swapWide) {
  double *q = (double *)p + threadIdx.x;
  *q = __shfl_xor_sync(~0u, *q, 1);
}
template <bool WAITS> __device__ void reverse(float *p) {
  __shared__ float offers[128];
  offers[threadIdx.x] = p[threadIdx.x];
  if (WAITS) __syncthreads();
  p[threadIdx.x] = offers[127 - threadIdx.x];
}
KERNEL(reverse) { reverse<true>(p); }
KERNEL(reverseInHaste) { reverse<false>(p); }
KERNEL(leaveEarly) { if (threadIdx.x < 96) __syncthreads(); }
)";

/// The cubin, or for a virtual architecture the PTX, or else the log.
std::pair<nvrtcResult, std::string> compile(const char *source,
                                            const std::string &architecture) {
  nvrtcProgram program = nullptr;
  EXPECT_EQ(nvrtcCreateProgram(&program, source, nullptr, 0, nullptr, nullptr),
            NVRTC_SUCCESS);
  const std::string option = "--gpu-architecture=" + architecture;
  const char *options = option.c_str();
  const nvrtcResult result = nvrtcCompileProgram(program, 1, &options);
  const bool isPtx = architecture.starts_with("compute");
  size_t size = 0;
  (result  ? nvrtcGetProgramLogSize
   : isPtx ? nvrtcGetPTXSize
           : nvrtcGetCUBINSize)(program, &size);
  std::string text(size, '\0');
  (result  ? nvrtcGetProgramLog
   : isPtx ? nvrtcGetPTX
           : nvrtcGetCUBIN)(program, text.data());
  nvrtcDestroyProgram(&program);
  return {result, text};
}

Bytes fill(size_t count, float value) {
  return encode(Floats(count, value), FUSESTEP_F32);
}

class Standin : public GpuTest {
protected:
  void SetUp() override {
    const OnDevice scope(0);
    ASSERT_EQ(
        cuModuleLoadData(&module, compile(kernels, "sm_90").second.data()),
        CUDA_SUCCESS);
    EXPECT_OK(cuEventCreate(&event, 0));
  }
  void TearDown() override {
    GpuTest::TearDown();
    const OnDevice scope(0);
    EXPECT_OK(cuEventDestroy_v2(event));
  }

  CUfunction find(const char *name) {
    const OnDevice scope(0);
    CUfunction function = nullptr;
    EXPECT_OK(cuModuleGetFunction(&function, module, name));
    return function;
  }
  CUresult launch(const char *name, void *argument, CUstream stream = nullptr,
                  unsigned threads = 128, unsigned blocks = 1) {
    void *parameter = &argument;
    return cuLaunchKernel(find(name), blocks, 1, 1, threads, 1, 1, 0, stream,
                          &parameter, nullptr);
  }
  /// The kernel's fault, if any.
  int run(const char *name, void *argument, unsigned threads = 128) {
    const OnDevice scope(0);
    EXPECT_OK(launch(name, argument, nullptr, threads));
    return standin_synchronize();
  }
  /// What `call` returns during a capture, which it must spoil if it fails.
  CUresult callInCapture(const std::function<CUresult(CUstream)> &call) {
    const OnDevice scope(0);
    const Stream stream(0, /*flags=*/0);
    EXPECT_OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const CUresult result = call(stream);
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream, &graph),
              result ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
    cuGraphDestroy(graph);
    return result;
  }

  CUmodule module = nullptr;
  CUevent event = nullptr;
  GpuMemory memory{fill(128, 0)};
};

TEST_F(Standin, RunsEveryThreadOfEveryBlockOnce) {
  const OnDevice scope(0);
  const GpuMemory wide(fill(384, 2));
  EXPECT_OK(launch("bump", wide.data, nullptr, 128, 3));
  EXPECT_EQ(wide.read(), fill(384, 3));
}

TEST_F(Standin, ShufflesWithinWarpsAndSegments) {
  Floats values(64);
  std::iota(values.begin(), values.end(), 0);
  const GpuMemory summed(encode(values, FUSESTEP_F32)), spread(summed.peek());
  EXPECT_OK(run("sum", summed.data, 64));
  EXPECT_EQ(summed.peek(), fill(32, 496) + fill(32, 1520));
  EXPECT_OK(run("spread", spread.data, 32));
  EXPECT_EQ(spread.peek().substr(0, 128), fill(16, 3) + fill(16, 19));
}

TEST_F(Standin, CatchesShufflesWithMissingLanes) {
  EXPECT_EQ(run("diverge", nullptr), CUDA_ERROR_ILLEGAL_INSTRUCTION);
  EXPECT_EQ(run("readUnnamed", nullptr), CUDA_ERROR_ILLEGAL_INSTRUCTION);
  EXPECT_EQ(run("sum", memory.data, 31), CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

TEST_F(Standin, ShufflesAllBitsOfADouble) {
  const GpuMemory pair(Bytes("01234567abcdefgh") + Bytes(240, '.'));
  EXPECT_OK(run("swapWide", pair.data, 32));
  EXPECT_EQ(pair.peek().substr(0, 16), "abcdefgh01234567");
}

TEST_F(Standin, SharesMemoryOnlyAcrossABarrier) {
  Floats values = makeNoise(128, 0);
  const GpuMemory both(encode(values, FUSESTEP_F32));
  std::ranges::reverse(values);
  EXPECT_OK(run("reverse", both.data));
  EXPECT_EQ(both.peek(), encode(values, FUSESTEP_F32));
  for (int round = 0; round < 2; ++round) {
    EXPECT_OK(run("reverseInHaste", both.data));
    EXPECT_EQ(both.peek().substr(0, 256), Bytes(256, '\xFF'));
  }
  EXPECT_EQ(run("reverse", GpuMemory(fill(129, 0)).data, 129),
            CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Standin, CatchesABarrierThatSomeThreadsMiss) {
  EXPECT_EQ(run("leaveEarly", nullptr), CUDA_ERROR_ILLEGAL_INSTRUCTION);
  EXPECT_OK(run("leaveEarly", nullptr, 96));
}

TEST_F(Standin, CatchesOverruns) {
  EXPECT_EQ(run("bump", memory.data + 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("bump", memory.data - 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("store", GpuMemory(fill(3, 0)).data),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("pastTable", memory.data), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("pastLocal", nullptr, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(run("bump", memory.data));
}

TEST_F(Standin, CatchesMisalignedAccesses) {
  for (const char *name : {"load", "store"}) {
    EXPECT_EQ(run(name, memory.data + 8), CUDA_ERROR_MISALIGNED_ADDRESS);
    EXPECT_OK(run(name, memory.data + 16));
  }
  EXPECT_EQ(run("bump", memory.data + 2, 1), CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(Standin, CatchesMemoryThatIsNotTheDevices) {
  Floats host(128);
  EXPECT_EQ(run("bump", host.data()), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("load", host.data()), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run("bump", GpuMemory(fill(128, 0), 1).data),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  void *freed = GpuMemory(fill(128, 0)).data;
  EXPECT_EQ(run("bump", freed), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(host, Floats(128));
}

TEST_F(Standin, AdoptsHostMemoryUntilItIsReplacedOrDisowned) {
  Floats host(128);
  standin_adopt(host.data(), 512, 0);
  EXPECT_OK(run("bump", host.data()));
  EXPECT_EQ(host, Floats(128, 1));
  standin_adopt(&host[64], 4, 0);
  EXPECT_EQ(run("bump", host.data(), 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(run("bump", &host[64], 1));
  standin_disown_all();
  EXPECT_EQ(run("bump", &host[64], 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Standin, KillsTheContextThatFaults) {
  const OnDevice scope(0);
  EXPECT_OK(launch("bump", nullptr));
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(standin_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Standin, RejectsLaunchesBeyondTheLimits) {
  const OnDevice scope(0);
  EXPECT_EQ(launch("bump", memory.data, nullptr, 129),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch("sum", memory.data, nullptr, 1025),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch("sum", memory.data, nullptr, 0), CUDA_ERROR_INVALID_VALUE);
  for (const unsigned blocks : {0U, 1U << 31})
    EXPECT_EQ(launch("sum", memory.data, nullptr, 32, blocks),
              CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Standin, NeedsACurrentContext) {
  CUdeviceptr address = nullptr;
  EXPECT_EQ(launch("bump", memory.data), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuMemAlloc_v2(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuCtxPopCurrent_v2(nullptr), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Standin, RejectsWhatBelongsToAnotherContext) {
  const Stream other(1);
  const OnDevice first(0);
  EXPECT_EQ(launch("bump", memory.data, other), CUDA_ERROR_INVALID_HANDLE);
  const OnDevice second(1);
  EXPECT_EQ(launch("bump", memory.data, other), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventRecord(event, other), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuMemsetD8Async(memory.data, 0, 1, other),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuStreamWaitEvent(other, event, 0));
}

TEST_F(Standin, RejectsWrongAddresses) {
  const OnDevice scope(0);
  Bytes host(513, '\0');
  EXPECT_EQ(cuMemcpyHtoDAsync_v2(memory.data, host.data(), 513, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoHAsync_v2(memory.data, host.data(), 1, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemPrefetchAsync(memory.data, 4, 0, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree_v2(memory.data + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFreeHost(memory.data), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Standin, RejectsImagesThatTheDeviceCannotRun) {
  const auto load = [](int device, const std::string &image) {
    const OnDevice scope(device);
    CUmodule loaded = nullptr;
    return cuModuleLoadData(&loaded, image.data());
  };
  const std::string cubin = compile(kernels, "sm_80").second;
  EXPECT_OK(load(1, cubin));
  EXPECT_EQ(load(0, cubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_EQ(load(1, cubin.substr(0, 200)), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_EQ(load(1, kernels), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_OK(load(0, compile(kernels, "compute_80").second));
  EXPECT_EQ(load(1, compile(kernels, "compute_90").second),
            CUDA_ERROR_INVALID_PTX);
  const OnDevice scope(0);
  CUfunction function = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&function, module, "sqrtf"),
            CUDA_ERROR_NOT_FOUND);
}

TEST_F(Standin, RejectsBadSourceAndOptions) {
  EXPECT_EQ(compile(kernels, "sm_52").first, NVRTC_ERROR_INVALID_OPTION);
  const auto [result, log] = compile("int32_t x;", "sm_90");
  EXPECT_EQ(result, NVRTC_ERROR_COMPILATION);
  EXPECT_NE(log.find("int32_t"), std::string::npos) << log;
}

TEST_F(Standin, GivesAWrongResultForAMissingDependency) {
  const OnDevice scope(0);
  const Stream producer, consumer;
  EXPECT_OK(launch("bump", memory.data, producer));
  EXPECT_OK(cuEventRecord(event, producer));
  EXPECT_OK(launch("bump", memory.data, producer));
  EXPECT_EQ(memory.read(consumer), fill(128, 0));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamWaitEvent(consumer, event, 0));
  EXPECT_EQ(memory.read(consumer), fill(128, 1));
  EXPECT_OK(cuEventQuery(event));
}

TEST_F(Standin, OrdersOnlyBlockingStreamsWithTheDefaultOne) {
  const OnDevice scope(0);
  const Stream blocking(0, /*flags=*/0), apart;
  EXPECT_OK(launch("bump", memory.data));
  EXPECT_EQ(memory.read(apart), fill(128, 0));
  EXPECT_EQ(memory.read(blocking), fill(128, 1));
  EXPECT_OK(launch("bump", memory.data, apart));
  EXPECT_OK(launch("bump", memory.data, blocking));
  EXPECT_EQ(memory.read(), fill(128, 2));
}

TEST_F(Standin, ReadsPinnedMemoryLateAndPageableMemoryAtOnce) {
  const OnDevice scope(0);
  void *pinned = nullptr;
  ASSERT_EQ(cuMemHostAlloc(&pinned, 1, 0), CUDA_SUCCESS);
  char pageable = 0;
  for (char *from : {static_cast<char *>(pinned), &pageable}) {
    *from = 'a';
    EXPECT_EQ(countDuring("host_waits",
                          [&] {
                            EXPECT_OK(cuMemcpyHtoDAsync_v2(memory.data, from, 1,
                                                           nullptr));
                          }),
              from == pinned ? 0 : 1);
    *from = 'b';
    EXPECT_EQ(memory.read()[0], from == pinned ? 'b' : 'a');
  }
  EXPECT_OK(cuMemFreeHost(pinned));
}

TEST_F(Standin, RunsCapturedWorkOnlyWhenItIsReplayed) {
  const Stream stream;
  Graph graph(stream, [&] { EXPECT_OK(launch("bump", memory.data, stream)); });
  EXPECT_EQ(memory.read(stream), fill(128, 0));
  graph.replay();
  graph.replay();
  EXPECT_EQ(memory.read(stream), fill(128, 2));
}

TEST_F(Standin, RejectsWhatCaptureForbids) {
  CUdeviceptr address = nullptr;
  const auto allocate = [&](CUstream) { return cuMemAlloc_v2(&address, 4); };
  for (const auto &call : std::vector<std::function<CUresult(CUstream)>>{
           allocate, cuStreamSynchronize,
           [](CUstream) { return cuCtxSynchronize(); },
           [&](CUstream) { return cuMemFree_v2(memory.data); },
           [&](CUstream) { return cuEventQuery(event); }})
    EXPECT_EQ(callInCapture(call), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(
      callInCapture([&](CUstream) { return launch("bump", memory.data); }),
      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);

  const OnDevice scope(0);
  EXPECT_OK(cuEventRecord(event, nullptr));
  EXPECT_EQ(callInCapture([&](CUstream stream) {
              return cuStreamWaitEvent(stream, event, 0);
            }),
            CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  EXPECT_EQ(callInCapture([&](CUstream stream) {
              EXPECT_OK(cuEventRecord(event, stream));
              return cuEventSynchronize(event);
            }),
            CUDA_ERROR_CAPTURED_EVENT);

  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_OK(callInCapture(allocate));
  EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_OK(cuMemFree_v2(address));
}

TEST_F(Standin, RejectsACaptureThatForksAndDoesNotJoin) {
  const OnDevice scope(0);
  const Stream origin, side;
  EXPECT_OK(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_OK(cuEventRecord(event, origin));
  EXPECT_OK(cuStreamWaitEvent(side, event, 0));
  EXPECT_OK(launch("bump", memory.data, side));
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(origin, &graph),
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(Standin, FailsTheChosenAllocationAndClearsNone) {
  const OnDevice scope(0);
  CUdeviceptr address = nullptr;
  standin_fail_allocation(1);
  ASSERT_EQ(cuMemAlloc_v2(&address, 4), CUDA_SUCCESS);
  EXPECT_TRUE(std::isnan(*static_cast<float *>(address)));
  EXPECT_EQ(countDuring("live_allocations",
                        [&] { EXPECT_OK(cuMemFree_v2(address)); }),
            -1);
  EXPECT_EQ(cuMemAlloc_v2(&address, 4), CUDA_ERROR_OUT_OF_MEMORY);
}

} // namespace
} // namespace fusestep::test
