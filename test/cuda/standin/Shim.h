// What NVRTC has built in, for the host. It goes before each source.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_SHIM_H
#define FUSESTEP_TEST_CUDA_STANDIN_SHIM_H

namespace standin {

inline constexpr const char *shim = R"shim(
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("standin_shared")))
#define __align__(n) __attribute__((aligned(n)))

struct standin_index { unsigned x; };
extern "C" {
standin_index standin_hook_thread(), standin_hook_block();
standin_index standin_hook_block_size(), standin_hook_grid_size();
unsigned long standin_hook_shuffle(unsigned mask, unsigned long value, int lane, int width, bool isXor);
void standin_hook_barrier();
void standin_hook_misaligned(), standin_hook_out_of_bounds();

// The linker marks the ends of the shared memory, if there is any.
__attribute__((weak, visibility("hidden"))) extern char __start_standin_shared[], __stop_standin_shared[];
__global__ char *standin_shared_bounds[] = {__start_standin_shared, __stop_standin_shared};

// Hidden, so that they win over the sanitizer's, which only print.
void __ubsan_handle_type_mismatch_v1(void *, void *) { standin_hook_misaligned(); }
void __ubsan_handle_out_of_bounds(void *, void *) { standin_hook_out_of_bounds(); }

#define STANDIN_MATH(name, ...) \
  float name##f(__VA_ARGS__(float)); double name(__VA_ARGS__(double));
#define STANDIN_1(type) type
#define STANDIN_2(type) type, type
#define STANDIN_3(type) type, type, type
STANDIN_MATH(sqrt, STANDIN_1) STANDIN_MATH(fabs, STANDIN_1)
STANDIN_MATH(exp, STANDIN_1) STANDIN_MATH(exp2, STANDIN_1)
STANDIN_MATH(expm1, STANDIN_1) STANDIN_MATH(log, STANDIN_1)
STANDIN_MATH(log2, STANDIN_1) STANDIN_MATH(log1p, STANDIN_1)
STANDIN_MATH(tanh, STANDIN_1) STANDIN_MATH(sin, STANDIN_1)
STANDIN_MATH(cos, STANDIN_1) STANDIN_MATH(floor, STANDIN_1)
STANDIN_MATH(ceil, STANDIN_1) STANDIN_MATH(trunc, STANDIN_1)
STANDIN_MATH(rint, STANDIN_1) STANDIN_MATH(pow, STANDIN_2)
STANDIN_MATH(fmin, STANDIN_2) STANDIN_MATH(fmax, STANDIN_2)
STANDIN_MATH(fmod, STANDIN_2) STANDIN_MATH(copysign, STANDIN_2)
STANDIN_MATH(asin, STANDIN_1) STANDIN_MATH(fma, STANDIN_3)
}

#define threadIdx standin_hook_thread()
#define blockIdx standin_hook_block()
#define blockDim standin_hook_block_size()
#define gridDim standin_hook_grid_size()
#define __syncthreads standin_hook_barrier

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

#define STANDIN_CAST(name, To, From) \
  __attribute__((no_sanitize("address", "alignment"))) \
  inline To name(From value) { return __builtin_bit_cast(To, value); }
STANDIN_CAST(__float_as_int, int, float)
STANDIN_CAST(__float_as_uint, unsigned, float)
STANDIN_CAST(__int_as_float, float, int)
STANDIN_CAST(__uint_as_float, float, unsigned)
STANDIN_CAST(__double_as_longlong, long long, double)
STANDIN_CAST(__longlong_as_double, double, long long)

#define STANDIN_SHUFFLE(name, T, Bits, isXor) \
  __attribute__((no_sanitize("address", "alignment"))) \
  inline T name(unsigned mask, T value, int lane, int width = 32) { \
    return __builtin_bit_cast(T, (Bits)standin_hook_shuffle( \
        mask, __builtin_bit_cast(Bits, value), lane, width, isXor)); \
  }
#define STANDIN_SHUFFLES(T, Bits) \
  STANDIN_SHUFFLE(__shfl_sync, T, Bits, false) STANDIN_SHUFFLE(__shfl_xor_sync, T, Bits, true)
STANDIN_SHUFFLES(float, unsigned)
STANDIN_SHUFFLES(int, unsigned)
STANDIN_SHUFFLES(unsigned, unsigned)
STANDIN_SHUFFLES(double, unsigned long)
STANDIN_SHUFFLES(long long, unsigned long)
#line 1 "kernel.cu"
)shim";

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_SHIM_H
