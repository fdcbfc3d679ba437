#include "Gpu.h"

namespace fusestep::test {

GpuTest::GpuTest() {
  for (const char *variable : {"FUSESTEP_CUDA_DRIVER", "FUSESTEP_NVRTC",
                               "FUSESTEP_CUBLAS", "FUSESTEP_CUSOLVER"})
    setenv(variable, FUSESTEP_STANDIN, /*replace=*/1);
  EXPECT_OK(cuInit(0));
}

void GpuTest::TearDown() {
  standin_fail_allocation(-1);
  EXPECT_OK(standin_synchronize());
  standin_disown_all();
  EXPECT_EQ(getCurrentContext(), nullptr);
}

CUcontext getContext(int device) {
  CUcontext context = nullptr;
  EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
  return context;
}

CUcontext getCurrentContext() {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxGetCurrent(&context));
  return context;
}

OnDevice::OnDevice(int device) {
  EXPECT_OK(cuCtxPushCurrent_v2(getContext(device)));
}

OnDevice::~OnDevice() { EXPECT_OK(cuCtxPopCurrent_v2(nullptr)); }

Stream::Stream(int device, unsigned flags) : device(device) {
  const OnDevice scope(device);
  EXPECT_OK(cuStreamCreate(&handle, flags));
}

Stream::~Stream() {
  const OnDevice scope(device);
  EXPECT_OK(cuStreamDestroy_v2(handle));
}

GpuMemory::GpuMemory(const Bytes &bytes, int device)
    : size(bytes.size()), device(device) {
  if (bytes.empty())
    return;
  const OnDevice scope(device);
  CUdeviceptr address = nullptr;
  EXPECT_OK(cuMemAlloc_v2(&address, size));
  data = static_cast<char *>(address);
  bytes.copy(data, size);
}

GpuMemory::~GpuMemory() {
  const OnDevice scope(device);
  EXPECT_OK(cuMemFree_v2(data));
}

void GpuMemory::write(const Bytes &bytes, CUstream stream) const {
  const OnDevice scope(device);
  EXPECT_OK(cuMemcpyHtoDAsync_v2(data, bytes.data(), bytes.size(), stream));
}

Bytes GpuMemory::read(CUstream stream) const {
  const OnDevice scope(device);
  Bytes bytes(size, '\0');
  EXPECT_OK(cuMemcpyDtoHAsync_v2(bytes.data(), data, size, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  return bytes;
}

Graph::Graph(CUstream stream, const std::function<void()> &action)
    : stream(stream) {
  const OnDevice scope(0);
  EXPECT_OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_NO_THROW(action());
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamEndCapture(stream, &graph));
  EXPECT_OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  EXPECT_OK(cuGraphDestroy(graph));
}

Graph::~Graph() {
  const OnDevice scope(0);
  EXPECT_OK(cuGraphExecDestroy(executable));
}

void Graph::replay() {
  const OnDevice scope(0);
  EXPECT_OK(cuGraphLaunch(executable, stream));
}

long long countDuring(const char *counter,
                      const std::function<void()> &action) {
  const long long before = standin_counter(counter);
  EXPECT_GE(before, 0) << "no counter is called " << counter;
  action();
  return standin_counter(counter) - before;
}

void expectCaptureRefused(Optimizer &optimizer, CUstream stream) {
  Graph graph(stream, [&] {
    EXPECT_TRUE(
        fails([&] { optimizer.step(); }, "captur", FUSESTEP_UNSUPPORTED));
  });
  EXPECT_EQ(countDuring("queued", [&] { graph.replay(); }), 0);
}

double readNumber(std::span<const fusestep_state> states,
                  std::string_view name) {
  for (const fusestep_state &state : states)
    if (state.name == name && state.tensor.dtype == FUSESTEP_F64)
      return *static_cast<const double *>(state.tensor.data);
  throw std::out_of_range("no number is called " + std::string(name));
}

Bytes Layout::scatter(const Buffer &matrix) const {
  const int64_t size = getSize(matrix.dtype), columns = matrix.shape[1],
                count = countElements(matrix.shape);
  Bytes memory(4 * count * size, '\x55');
  for (int64_t at = 0; at < count; ++at)
    std::copy_n(&matrix.memory[at * size], size,
                &memory[size * (origin + at / columns * rowStride +
                                at % columns * columnStride)]);
  return memory;
}

Tensor Layout::view(const GpuMemory &memory, const Buffer &matrix) const {
  return Tensor(memory.data + origin * getSize(matrix.dtype), matrix.dtype,
                matrix.shape, {rowStride, columnStride})
      .onGpu(0);
}

Twins::Twins(const Variant &variant, const std::vector<Shape> &shapes,
             int device, CUstream stream)
    : Twins(loadRule(variant.rule), variant, shapes, device, stream) {}

Twins::Twins(const Rule &rule, const Variant &variant,
             const std::vector<Shape> &shapes, int device, CUstream stream)
    : cpu(rule, variant, shapes), optimizer(Model(rule, variant, {}).optimizer),
      device(device), stream(stream) {
  if (stream)
    optimizer.setStream(device, stream);
  for (size_t param = 0; param < shapes.size(); ++param) {
    weights.emplace_back(cpu.weights[param].getBytes(), device);
    grads.emplace_back(cpu.grads[param].getBytes(), device);
    optimizer.addParam(0, weights.back().view(cpu.dtype, shapes[param]));
    optimizer.bind(param, "grad", grads.back().view(cpu.dtype, shapes[param]));
  }
}

void Twins::setOption(const char *name, int64_t value) {
  cpu.optimizer.setOption(0, name, value);
  optimizer.setOption(0, name, value);
}

void Twins::setHyper(const char *name, double value) {
  cpu.optimizer.setHyper(0, name, value);
  optimizer.setHyper(0, name, value);
}

void Twins::setGradient(size_t param, const Floats &values) const {
  grads[param].write(encode(values, cpu.dtype), stream);
}

void Twins::advanceCpu() {
  cpu.train(1);
  for (size_t param = 0; param < grads.size(); ++param)
    grads[param].write(cpu.grads[param].getBytes(), stream);
}

void Twins::train(int steps) {
  for (int step = 0; step < steps; ++step) {
    advanceCpu();
    optimizer.step();
  }
}

Bytes Twins::getBytes() {
  Bytes bytes;
  for (const GpuMemory &weight : weights)
    bytes += weight.read(stream);
  for (size_t param = 0; param < weights.size(); ++param)
    bytes += readAllState(optimizer, param);
  for (const fusestep_state &state : optimizer.groupStateLayout(0)) {
    const double value = readGroupState(optimizer, 0, state.name);
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
  }
  return bytes;
}

} // namespace fusestep::test
