// The widest vectors of the CPU that the benchmark's own loops are built for.

#ifndef FUSESTEP_BENCH_VECTORS_H
#define FUSESTEP_BENCH_VECTORS_H

#include <cstdint>

#if defined(__AVX512F__)
constexpr int VectorBytes = 64;
#elif defined(__AVX2__)
constexpr int VectorBytes = 32;
#else
constexpr int VectorBytes = 16;
#endif
constexpr int LineBytes = 64;

using Bytes __attribute__((vector_size(VectorBytes), aligned(1), may_alias)) =
    uint8_t;

#endif // FUSESTEP_BENCH_VECTORS_H
