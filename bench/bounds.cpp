// What a step cannot do without, and nothing else. Each loop is here to be
// timed, and returns something only so that the compiler keeps it.

#include "vectors.h"

#include <algorithm>

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

namespace {

constexpr int64_t ChunkBytes = 1 << 18;
constexpr int64_t PrefetchBytes = 1024;

using Floats __attribute__((vector_size(VectorBytes))) = float;

enum class Access : uint8_t { Gradient, Both, Rewrite };

template <typename Vector> int addLanes(Vector V) {
  int Sum = 0;
  for (unsigned I = 0; I < sizeof V / sizeof V[0]; ++I)
    Sum += V[I];
  return Sum;
}

/// Memory is fastest when a core has four streams under way, so a chunk is
/// walked in parts. The few bytes that fill no line of each are left out.
template <Access Kind>
int walk(const uint8_t *Gradient, uint8_t *Weight, int64_t Size, uint8_t Zero) {
  constexpr int Parts = Kind == Access::Gradient ? 4 : 2;
  const int64_t Length = Size / Parts / LineBytes * LineBytes;
  Bytes Seen{};
  for (int64_t Line = 0; Line < Length; Line += LineBytes)
    for (int Part = 0; Part < Parts; ++Part) {
      const int64_t Begin = (Part * Length) + Line;
      __builtin_prefetch(Gradient + Begin + PrefetchBytes, 0, 2);
      if constexpr (Kind != Access::Gradient)
        __builtin_prefetch(Weight + Begin + PrefetchBytes, 0, 2);
      for (int64_t At = Begin; At < Begin + LineBytes; At += VectorBytes) {
        const Bytes Next = *reinterpret_cast<const Bytes *>(Gradient + At);
        if constexpr (Kind == Access::Gradient)
          Seen ^= Next;
        else if constexpr (Kind == Access::Both)
          Seen ^= Next ^ *reinterpret_cast<const Bytes *>(Weight + At);
        else
          *reinterpret_cast<Bytes *>(Weight + At) ^= Next & Zero;
      }
    }
  return addLanes(Seen);
}

/// Shares a tensor among the team, the same way each time. In a rewrite, a
/// thread begins with what it read last.
template <Access Kind>
int sweep(const uint8_t *Gradient, uint8_t *Weight, int64_t Size, int Threads,
          uint8_t Zero) {
  const int64_t Each = (Size / ChunkBytes / Threads) + 1;
  const int64_t Length = ((Size / Each / Threads / LineBytes) + 1) * LineBytes;
  int Seen = 0;
#pragma omp for schedule(static) nowait
  for (int Thread = 0; Thread < Threads; ++Thread)
    for (int64_t I = 0; I < Each; ++I) {
      const int64_t Begin =
          Length *
          ((Thread * Each) + (Kind == Access::Rewrite ? Each - 1 - I : I));
      if (Begin < Size)
        Seen ^= walk<Kind>(Gradient + Begin, Weight + Begin,
                           std::min(Length, Size - Begin), Zero);
    }
  return Seen;
}

/// Does \p Count multiply-adds, \p PerLane in each lane for each call of \p
/// Step.
template <int PerLane>
int repeat(int64_t Count, [[maybe_unused]] int NumThreads, auto Step) {
  // Enough to hide the latency, and few enough for sixteen registers.
  constexpr int Chains = 12;
  constexpr int64_t Trips = 1 << 14;
  constexpr int64_t PerTask =
      Trips * Chains * PerLane * (VectorBytes / sizeof(float));
  int Seen = 0;
#pragma omp parallel for schedule(dynamic) num_threads(NumThreads)             \
    reduction(^ : Seen)
  for (int64_t Task = 0; Task < Count / PerTask; ++Task) {
    Floats Sums[Chains]; // NOLINT(modernize-avoid-c-arrays)
    for (int C = 0; C < Chains; ++C)
      Sums[C] = Floats{} + static_cast<float>(Task + C);
    for (int64_t Trip = 0; Trip < Trips; ++Trip)
#pragma GCC unroll 12
      for (Floats &Sum : Sums)
        Sum = Step(Sum);
    for (const Floats &Sum : Sums)
      Seen ^= addLanes(Sum);
  }
  return Seen;
}

} // namespace

/// Reads every gradient. With \p Twice, it reads each with its weight, and then
/// again to rewrite the weight. \p Zero must be 0, as for the stream.
extern "C" int sweepAll(const uint8_t *const *Gradients,
                        uint8_t *const *Weights, const int64_t *Sizes,
                        int64_t NumParameters, bool Twice, int NumThreads,
                        uint8_t Zero) {
  int Seen = 0;
#pragma omp parallel num_threads(NumThreads) reduction(^ : Seen)
  for (int64_t P = 0; P < NumParameters; ++P) {
    if (!Twice) {
      Seen ^= sweep<Access::Gradient>(Gradients[P], Weights[P], Sizes[P],
                                      NumThreads, Zero);
      continue;
    }
    Seen ^= sweep<Access::Both>(Gradients[P], Weights[P], Sizes[P], NumThreads,
                                Zero);
#pragma omp barrier
    sweep<Access::Rewrite>(Gradients[P], Weights[P], Sizes[P], NumThreads,
                           Zero);
  }
  return Seen;
}

/// Does \p Count fused multiply-adds, all in registers. With \p Narrow they are
/// of bf16, if the CPU has an instruction for that.
extern "C" int multiplyAdd(int64_t Count, [[maybe_unused]] bool Narrow,
                           int NumThreads, float Half) {
#ifdef __AVX512BF16__
  const auto Pairs = reinterpret_cast<__m512bh>(Floats{} + Half);
  if (Narrow)
    return repeat<2>(Count, NumThreads, [=](Floats Sum) -> Floats {
      return _mm512_dpbf16_ps(Sum, Pairs, Pairs);
    });
#endif
  return repeat<1>(Count, NumThreads,
                   [=](Floats Sum) { return Sum * Half + Half; });
}
