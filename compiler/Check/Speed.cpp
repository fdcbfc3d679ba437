#include "compiler/Check/Speed.h"

#include "compiler/Check/Storage.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

namespace fusestep::checker {
namespace {

// 33M weights are well beyond a cache, and these matrices are quick to
// multiply.
constexpr int64_t tensors = 128, rows = 256, columns = 1024;
constexpr int64_t elements = rows * columns;
constexpr int64_t line = 64;

struct Buffer {
  uint8_t *data;
  int64_t bytes;
  bool written;
};

/// Takes a cache line from each buffer in turn. Memory moves whole lines, so it
/// is enough to touch one byte of each.
void stream(std::span<const Buffer> buffers, int64_t ahead) {
  const int64_t longest = std::ranges::max(buffers, {}, &Buffer::bytes).bytes;
  struct Cursor {
    Buffer buffer;
    /// A shorter buffer sits out the turns that have one of these bits.
    int64_t idle;
  };
  std::vector<Cursor> cursors;
  for (const Buffer &buffer : buffers)
    cursors.push_back({buffer, static_cast<int64_t>(std::bit_floor<uint64_t>(
                                   longest / buffer.bytes)) -
                                   1});
  for (int64_t turn = 0; turn < longest / line; ++turn)
    for (auto &[buffer, idle] : cursors) {
      if ((turn & idle) != 0 || buffer.bytes <= 0)
        continue;
      __builtin_prefetch(buffer.data + ahead);
      volatile uint8_t *byte = buffer.data;
      if (const uint8_t value = *byte; buffer.written)
        *byte = value;
      buffer.data += line;
      buffer.bytes -= line;
    }
}

template <typename Work> double time(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

double getMedian(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

} // namespace

Speed measureSpeed(const Subject &subject, const Case &setup) {
  // Repeats at a prime length leave each matrix of full rank.
  Array pattern({1, 1, 65521});
  std::mt19937 random; // NOLINT(bugprone-random-generator-seed): checks repeat
  std::normal_distribution<double> normal(0, 0.1);
  std::ranges::generate(pattern.values, [&] { return normal(random); });
  const Format plain = getPlainFormat(setup.type);
  const std::vector<uint8_t> noise = encode(plain, pattern);

  const int64_t bytes = elements * plain.bits / 8;
  std::vector<uint8_t> memory(2 * tensors * bytes + line);
  for (size_t at = 0; at < memory.size(); at += noise.size())
    std::memcpy(&memory[at], noise.data(),
                std::min(noise.size(), memory.size() - at));
  uint8_t *next = &memory[-reinterpret_cast<uintptr_t>(memory.data()) % line];

  const int threads = std::max<int>(std::thread::hardware_concurrency(), 1);
  Optimizer optimizer = setup.create(subject, 1);
  optimizer.setThreads(threads);
  std::vector<std::vector<Buffer>> buffers;
  for (int64_t index = 0; index < tensors; ++index, next += 2 * bytes) {
    const std::vector<int64_t> shape = {rows, columns};
    optimizer.addParam(0, {next, setup.type, shape});
    optimizer.bind(index, "grad", {next + bytes, setup.type, shape});
    buffers.push_back({{next, bytes, true}, {next + bytes, bytes, false}});
  }
  optimizer.step();
  for (int64_t index = 0; index < tensors; ++index)
    for (const fusestep_state &state : optimizer.stateLayout(index))
      if (const int64_t size = countBytes(state.tensor); size >= line)
        buffers[index].push_back(
            {static_cast<uint8_t *>(state.tensor.data), size, true});

  const auto timeStream = [&](int64_t ahead) {
    std::atomic<size_t> claimed = 0;
    const auto work = [&] {
      for (size_t index = 0; (index = claimed++) < buffers.size();)
        stream(buffers[index], ahead);
    };
    return time([&] {
      std::vector<std::jthread> team(threads - 1);
      std::ranges::generate(team, [&] { return std::jthread(work); });
      work();
    });
  };
  std::map<double, int64_t> tunings;
  for (const int64_t ahead : {0, 256, 512, 1024, 2048, 4096})
    tunings[timeStream(ahead)] = ahead;

  // Bandwidth drifts, so the two take turns.
  std::vector<double> seconds;
  std::vector<double> ratios;
  while (seconds.size() < 9 &&
         std::reduce(seconds.begin(), seconds.end()) < 1) {
    seconds.push_back(time([&] { optimizer.step(); }));
    ratios.push_back(timeStream(tunings.begin()->second) / seconds.back());
  }
  return {getMedian(seconds) * 1e9 / (tensors * elements), getMedian(ratios)};
}

} // namespace fusestep::checker
