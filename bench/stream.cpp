// The memory traffic of an elementwise optimizer, without its arithmetic.

#include "vectors.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

// The harness builds this once for each number of buffers that a rule writes.
#ifndef NUM_WRITTEN
#define NUM_WRITTEN 3
#endif

namespace {

/// A range of bytes in each of one parameter's buffers.
struct Chunk {
  uint8_t *const *Buffers;
  int64_t Begin;
  int64_t End;
};

/// Reads the first buffer, and reads and writes the others. Taking a cache line
/// from each in turn is faster than taking longer runs.
template <int NumWritten>
void sweep(const Chunk &C, int64_t PrefetchBytes, uint8_t Zero) {
  // Local copies, which the stores below cannot alias.
  const uint8_t *Gradient = C.Buffers[0];
  std::array<uint8_t *, NumWritten> Written;
  std::copy_n(C.Buffers + 1, NumWritten, Written.begin());
  const int64_t End = C.End;

  int64_t At = C.Begin;
  for (; At + LineBytes <= End; At += LineBytes) {
    if (PrefetchBytes != 0) {
      __builtin_prefetch(Gradient + At + PrefetchBytes);
      for (uint8_t *Buffer : Written)
        __builtin_prefetch(Buffer + At + PrefetchBytes);
    }
    // All loads come first: large buffers share their low address bits, and a
    // load waits for an earlier store that looks alike.
    constexpr int NumVectors = LineBytes / VectorBytes;
    // A template argument would lose the attributes of Bytes.
    Bytes Values[NumWritten][NumVectors]; // NOLINT(modernize-avoid-c-arrays)
    for (int V = 0; V < NumVectors; ++V) {
      Bytes Change = reinterpret_cast<const Bytes *>(Gradient + At)[V] & Zero;
      for (int B = 0; B < NumWritten; ++B)
        Values[B][V] = reinterpret_cast<Bytes *>(Written[B] + At)[V] ^ Change;
    }
    for (int B = 0; B < NumWritten; ++B)
      for (int V = 0; V < NumVectors; ++V)
        reinterpret_cast<Bytes *>(Written[B] + At)[V] = Values[B][V];
  }
  for (; At < End; ++At)
    for (uint8_t *Buffer : Written)
      Buffer[At] ^= Gradient[At] & Zero;
}

} // namespace

/// Passes once over every parameter. \p Buffers holds, for each in turn, its
/// gradient and then NUM_WRITTEN more buffers, all of \p Sizes bytes. \p Zero
/// must be 0: the values then survive, and the compiler cannot know it. With
/// \p Fixed, each thread has one run of the chunks, which may stay in its
/// cache.
extern "C" void stream(uint8_t *const *Buffers, const int64_t *Sizes,
                       int64_t NumParameters, int64_t ChunkBytes,
                       int64_t PrefetchBytes, bool Fixed,
                       [[maybe_unused]] int NumThreads, uint8_t Zero) {
  std::vector<Chunk> Chunks;
  for (int64_t P = 0; P < NumParameters; ++P)
    for (int64_t Begin = 0; Begin < Sizes[P]; Begin += ChunkBytes)
      Chunks.push_back({Buffers + P * (1 + NUM_WRITTEN), Begin,
                        std::min(Begin + ChunkBytes, Sizes[P])});

  const auto Sweep = [&](const Chunk &C) {
    sweep<NUM_WRITTEN>(C, PrefetchBytes, Zero);
  };
  if (Fixed) {
#pragma omp parallel for schedule(static) num_threads(NumThreads)
    for (const Chunk &C : Chunks)
      Sweep(C);
    return;
  }
#pragma omp parallel for schedule(dynamic) num_threads(NumThreads)
  for (const Chunk &C : Chunks)
    Sweep(C);
}
