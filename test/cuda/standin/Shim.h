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
#define __align__(n) __attribute__((aligned(n)))

struct standin_index { unsigned x; };
extern "C" {
standin_index standin_hook_thread(), standin_hook_block();
standin_index standin_hook_block_size(), standin_hook_grid_size();
unsigned standin_hook_shuffle(unsigned mask, unsigned value, int lane, int width, bool isXor);
void standin_hook_misaligned(), standin_hook_out_of_bounds();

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
STANDIN_MATH(fma, STANDIN_3)
}

#define threadIdx standin_hook_thread()
#define blockIdx standin_hook_block()
#define blockDim standin_hook_block_size()
#define gridDim standin_hook_grid_size()

#define STANDIN_CAST(name, To, From) \
  __attribute__((no_sanitize("address", "alignment"))) \
  inline To name(From value) { return __builtin_bit_cast(To, value); }
STANDIN_CAST(__float_as_int, int, float)
STANDIN_CAST(__float_as_uint, unsigned, float)
STANDIN_CAST(__int_as_float, float, int)
STANDIN_CAST(__uint_as_float, float, unsigned)
STANDIN_CAST(__double_as_longlong, long long, double)
STANDIN_CAST(__longlong_as_double, double, long long)

#define STANDIN_SHUFFLE(name, T, isXor) \
  __attribute__((no_sanitize("address", "alignment"))) \
  inline T name(unsigned mask, T value, int lane, int width = 32) { \
    return __builtin_bit_cast(T, standin_hook_shuffle( \
        mask, __builtin_bit_cast(unsigned, value), lane, width, isXor)); \
  }
STANDIN_SHUFFLE(__shfl_sync, float, false)
STANDIN_SHUFFLE(__shfl_sync, int, false)
STANDIN_SHUFFLE(__shfl_sync, unsigned, false)
STANDIN_SHUFFLE(__shfl_xor_sync, float, true)
STANDIN_SHUFFLE(__shfl_xor_sync, int, true)
STANDIN_SHUFFLE(__shfl_xor_sync, unsigned, true)
#line 1 "kernel.cu"
)shim";

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_SHIM_H
