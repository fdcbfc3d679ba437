#include "Support.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace fusestep::test {
namespace {

template <typename T> void append(Bytes &bytes, T value) {
  bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
}

template <typename T> T load(const char *address) {
  T value{};
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// By arithmetic, where the kernels work on bits.
uint16_t toBFloat(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  const float rounded =
      std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
  return std::bit_cast<uint32_t>(rounded) >> 16;
}

} // namespace

int64_t countElements(const Shape &shape) {
  int64_t count = 1;
  for (const int64_t length : shape)
    count *= length;
  return count;
}

int64_t getSize(fusestep_dtype dtype) {
  return std::array{4, 2, 2, 1, 8, 8}.at(dtype);
}

Shape getShape(const fusestep_tensor &tensor) {
  return {tensor.shape, tensor.shape + tensor.rank};
}

Floats makeNoise(int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Floats values(count);
  for (float &value : values) {
    const uint64_t bits = random();
    value = std::lerp(0x1p-4F, 1.0F, static_cast<float>(bits >> 40) * 0x1p-24F);
    value = bits % 2 == 0 ? value : -value;
  }
  return values;
}

Bytes encode(const Floats &values, fusestep_dtype dtype) {
  Bytes bytes;
  for (const float value : values) {
    if (dtype == FUSESTEP_BF16)
      append(bytes, toBFloat(value));
    else if (dtype == FUSESTEP_F16)
      append(bytes, static_cast<_Float16>(value));
    else
      append(bytes, value);
  }
  return bytes;
}

Buffer::Buffer(fusestep_dtype dtype, Shape shape)
    : dtype(dtype), shape(std::move(shape)),
      memory(countElements(this->shape) * getSize(dtype)) {}

Buffer Buffer::holding(const Floats &values, fusestep_dtype dtype) {
  Buffer buffer(dtype, {std::ssize(values)});
  buffer.assign(values);
  return buffer;
}

void Buffer::assign(const Floats &values) {
  const Bytes bytes = encode(values, dtype);
  ASSERT_EQ(bytes.size(), memory.size());
  std::ranges::copy(bytes, memory.begin());
}

Floats Buffer::getValues() const {
  Floats values;
  for (size_t at = 0; at < memory.size(); at += getSize(dtype)) {
    if (dtype == FUSESTEP_BF16)
      values.push_back(
          std::bit_cast<float>(uint32_t{load<uint16_t>(&memory[at])} << 16));
    else if (dtype == FUSESTEP_F16)
      values.push_back(static_cast<float>(load<_Float16>(&memory[at])));
    else
      values.push_back(load<float>(&memory[at]));
  }
  return values;
}

void PrintTo(const Variant &variant, std::ostream *out) {
  *out << variant.rule << '_'
       << std::array{"f32", "bf16", "f16"}.at(variant.dtype) << '_'
       << variant.format << (variant.clipped ? "_clipped" : "");
}

std::vector<Variant> getSampleVariants() {
  return {{.rule = "adamw", .format = "f32", .dtype = FUSESTEP_F32},
          {.rule = "adam", .format = "bf16", .dtype = FUSESTEP_BF16},
          {.rule = "sgd", .format = "f16", .dtype = FUSESTEP_F16},
          {.rule = "ademamix", .format = "dynamic8", .dtype = FUSESTEP_F32},
          {.rule = "adamw", .format = "dynamic8", .dtype = FUSESTEP_BF16}};
}

std::vector<Variant> getPhasedVariants() {
  return {{.rule = "automagic4", .dtype = FUSESTEP_BF16, .stochastic = true},
          {.rule = "adafactor", .clipped = true},
          {.rule = "lamb",
           .format = "dynamic8",
           .dtype = FUSESTEP_F16,
           .stochastic = true,
           .master = FUSESTEP_MASTER_SPLIT}};
}

Model::Model(const Variant &variant, const std::vector<Shape> &shapes)
    : Model(loadRule(variant.rule), variant, shapes) {}

Model::Model(const Rule &rule, const Variant &variant,
             const std::vector<Shape> &shapes)
    : optimizer(rule), dtype(variant.dtype) {
  optimizer.addGroup();
  optimizer.setStateFormat(0, variant.format);
  optimizer.setOption(0, "min_8bit_size", 0);
  // Large enough to move a 16-bit weight.
  optimizer.setHyper(0, "lr", 0.125);
  if (std::string_view(variant.rule) == "sgd")
    optimizer.setHyper(0, "momentum", 0.5);
  // A window that is soon full, and lies in planes of bits.
  if (std::string_view(variant.rule) == "automagic4")
    optimizer.setOption(0, "polarity_history", 3);
  if (variant.clipped)
    optimizer.setHyper(0, "max_grad_norm", 1);
  optimizer.setOption(0, "stochastic", variant.stochastic ? 1 : 0);
  optimizer.setOption(0, "master_weights", variant.master);
  for (const Shape &shape : shapes)
    add(shape);
}

void Model::add(const Shape &shape, size_t group) {
  const int64_t count = countElements(shape);
  weights.emplace_back(dtype, shape).assign(makeNoise(count, ++draws));
  grads.emplace_back(dtype, shape).assign(makeNoise(count, ++draws));
  const size_t param = optimizer.addParam(group, weights.back().view());
  optimizer.bind(param, "grad", grads.back().view());
}

void Model::drawGradients() {
  for (Buffer &grad : grads)
    grad.assign(makeNoise(countElements(grad.shape), ++draws));
}

void Model::train(int steps) {
  for (int step = 0; step < steps; ++step) {
    drawGradients();
    optimizer.step();
  }
}

void Model::ownState(size_t param) {
  for (const auto &[name, tensor, paged, perElement] :
       optimizer.stateLayout(param))
    optimizer.bind(param, name,
                   states.emplace_back(tensor.dtype, getShape(tensor)).view());
}

static Buffer readTensor(const fusestep_tensor &tensor) {
  EXPECT_EQ(tensor.strides, nullptr);
  Buffer buffer(tensor.dtype, getShape(tensor));
  if (tensor.data)
    std::copy_n(static_cast<const char *>(tensor.data), buffer.memory.size(),
                buffer.memory.begin());
  return buffer;
}

Bytes Model::getBytes() {
  Bytes bytes;
  for (const Buffer &weight : weights)
    bytes += weight.getBytes();
  for (size_t param = 0; param < weights.size(); ++param)
    bytes += readAllState(optimizer, param);
  for (const fusestep_state &state : optimizer.groupStateLayout(0))
    bytes += readTensor(state.tensor).getBytes();
  return bytes;
}

Buffer readState(Optimizer &optimizer, size_t param, std::string_view name) {
  for (const fusestep_state &state : optimizer.stateLayout(param))
    if (state.name == name)
      return readTensor(state.tensor);
  throw std::out_of_range("no state is called " + std::string(name));
}

Bytes readAllState(Optimizer &optimizer, size_t param) {
  Bytes bytes;
  for (const fusestep_state &state : optimizer.stateLayout(param))
    bytes += readTensor(state.tensor).getBytes();
  return bytes;
}

int64_t readStepCount(Optimizer &optimizer, size_t param) {
  return load<int64_t>(readState(optimizer, param, "step").memory.data());
}

double readGroupState(Optimizer &optimizer, size_t group,
                      std::string_view name) {
  for (const fusestep_state &state : optimizer.groupStateLayout(group))
    if (state.name == name)
      return load<double>(readTensor(state.tensor).memory.data());
  throw std::out_of_range("no state is called " + std::string(name));
}

testing::AssertionResult sameBits(const Bytes &actual, const Bytes &expected) {
  if (actual == expected)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual.size() << " bytes and " << expected.size()
         << " differ from byte "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

testing::AssertionResult fails(const std::function<void()> &action,
                               const std::string &text,
                               fusestep_status status) {
  try {
    action();
  } catch (const Error &error) {
    if (error.status() == status && std::strstr(error.what(), text.c_str()))
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "status " << error.status() << ": " << error.what();
  }
  return testing::AssertionFailure() << "it succeeded";
}

testing::AssertionResult holdsInChild(const std::function<bool()> &action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    // An exception must not carry the child back into the test runner.
    try {
      _exit(action() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = 0;
  if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the child's wait status is " << status;
}

Bytes readFile(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void writeFile(const std::filesystem::path &path, const Bytes &bytes) {
  ASSERT_TRUE(std::ofstream(path, std::ios::binary) << bytes << std::flush);
}

Rule loadSpec(const std::string &text) {
  const std::filesystem::path path = getScratch() / "spec.mlir";
  writeFile(path, text);
  return loadRule(path);
}

Reservation::Reservation(int64_t bytes)
    : base(static_cast<char *>(mmap(nullptr, bytes, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                                    -1, 0))),
      size(bytes) {
  if (base == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "mmap");
}

Reservation::~Reservation() { munmap(base, size); }

char *Reservation::open(int64_t offset, int64_t bytes, int protection) {
  const int64_t lead = offset % getpagesize();
  if (mprotect(base + offset - lead, lead + bytes, protection) != 0)
    throw std::system_error(errno, std::generic_category(), "mprotect");
  return base + offset;
}

} // namespace fusestep::test
