// What every generated kernel builds on. It needs no header, and is plain C++
// apart from CUDA's built-ins, so that tests can also run it on the host. The
// emitter puts the constants that it uses in front.

#define INLINE __device__ __forceinline__
#define EACH _Pragma("unroll") for (int i = 0; i < N; ++i)

typedef long long i64;

constexpr unsigned WARP = 0xFFFFFFFFu;

// Stored types: their bits in memory, and the conversions of optim.load and
// optim.store.

struct F32 {
  typedef unsigned Bits;
  static INLINE float widen(unsigned bits) { return __int_as_float(bits); }
  static INLINE unsigned narrow(float x) { return __float_as_int(x); }
};

struct BF16 {
  typedef unsigned short Bits;
  static INLINE float widen(unsigned bits) {
    return __int_as_float(bits << 16);
  }
  static INLINE unsigned narrow(float x) {
    const unsigned bits = __float_as_int(x);
    return x != x ? 0xFFFFu : (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
  }
};

struct F16 {
  typedef unsigned short Bits;
#ifdef __CUDA_ARCH__
  static INLINE float widen(unsigned bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((Bits)bits));
    return x;
  }
  static INLINE unsigned narrow(float x) {
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
  }
#else
  static INLINE float widen(unsigned bits) {
    return __builtin_bit_cast(_Float16, (Bits)bits);
  }
  static INLINE unsigned narrow(float x) {
    return __builtin_bit_cast(Bits, (_Float16)x);
  }
#endif
};

struct UI8 {
  typedef unsigned char Bits;
  static INLINE int widen(unsigned bits) { return bits; }
  static INLINE unsigned narrow(int x) { return x < 0 ? 0 : x > 255 ? 255 : x; }
};

template <typename T> INLINE T *global(i64 address) {
#ifdef __CUDA_ARCH__
  return (T *)__cvta_global_to_generic(address);
#else
  return (T *)address;
#endif
}

template <typename T> INLINE T *buffer(const i64 *job, int index) {
  return global<T>(job[JOB_WORDS + index]);
}

INLINE const i64 *jobAt(const i64 *table, int index) {
  return table + HEADER_WORDS + (i64)index * (JOB_WORDS + BUFFERS);
}

// The last job that begins at or before this block's chunk.
INLINE const i64 *findJob(const i64 *table) {
  int low = 0;
  for (int high = (int)table[HEADER_JOBS]; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (jobAt(table, middle)[JOB_FIRST_CHUNK] <= blockIdx.x)
      low = middle;
    else
      high = middle;
  }
  return jobAt(table, low);
}

INLINE double loadHyper(const i64 *hypers, int slot) {
  const i64 kind = hypers[2 * slot], word = hypers[2 * slot + 1];
  return kind == HYPER_AT_F32   ? *global<float>(word)
         : kind == HYPER_AT_F64 ? *global<double>(word)
                                : __longlong_as_double(word);
}

// The bits of a thread's N elements, moved 128 at a time, or 64 if they are no
// more. Left to itself, NVRTC splits such stores, and puts a load off until its
// first use, which costs a second wait for memory.
template <typename S> struct Packed {
  static constexpr int BITS = 8 * sizeof(typename S::Bits);
  static constexpr int WORDS = N * BITS / 32;

#ifdef __CUDA_ARCH__
  INLINE void load(const void *from) {
    if constexpr (WORDS == 2) {
      *(uint2 *)word = __ldca((const uint2 *)from);
    } else {
#pragma unroll
      for (int i = 0; i < WORDS / 4; ++i)
        ((uint4 *)word)[i] = __ldca((const uint4 *)from + i);
    }
  }
  INLINE void store(void *to) const {
    if constexpr (WORDS == 2) {
      __stwb((uint2 *)to, *(const uint2 *)word);
    } else {
#pragma unroll
      for (int i = 0; i < WORDS / 4; ++i)
        __stwb((uint4 *)to + i, ((const uint4 *)word)[i]);
    }
  }
#else
  INLINE void load(const void *from) { *this = *(const Packed *)from; }
  INLINE void store(void *to) const { *(Packed *)to = *this; }
#endif

  alignas(WORDS == 2 ? 8 : 16) unsigned word[WORDS];
};

// Where element `number` is, under the layout at `address`. Inlining its
// divisions for every access would double the time that NVRTC takes.
static __device__ __attribute__((noinline)) i64 findOffset(i64 address,
                                                           i64 number) {
  if (address == 0)
    return number;
  const i64 *layout = global<i64>(address);
  i64 offset = 0;
#pragma unroll 1
  for (int axis = 0; axis < layout[0]; ++axis) {
    const i64 length = layout[1 + 2 * axis], outer = number / length;
    offset += (number - outer * length) * layout[2 + 2 * axis];
    number = outer;
  }
  return offset;
}

// How a thread reaches its N consecutive elements: all of them by vectors,
// those before the tensor's end one by one, or those through the tensor's
// strides.
enum Access { WHOLE, PARTIAL, STRIDED };

template <Access A> struct Cursor {
  const i64 *job;
  i64 first;
  // The elements from `first` to the end; it may be more than N, or negative.
  int left;

  INLINE bool has(int i) const { return A == WHOLE || i < left; }

  template <typename S>
  INLINE typename S::Bits *locate(int index, i64 at) const {
    if constexpr (A == STRIDED)
      at = findOffset(global<i64>(job[JOB_LAYOUTS])[index], at);
    return buffer<typename S::Bits>(job, index) + at;
  }

  template <typename S, typename T>
  INLINE void load(int index, T (&x)[N]) const {
    if constexpr (A == WHOLE) {
      constexpr int BITS = Packed<S>::BITS;
      Packed<S> packed;
      packed.load(locate<S>(index, first));
      EACH x[i] = S::widen(
          (typename S::Bits)(packed.word[i * BITS / 32] >> (i * BITS % 32)));
    } else {
      EACH x[i] = S::widen(has(i) ? *locate<S>(index, first + i) : 0);
    }
  }

  template <typename S, typename T>
  INLINE void store(int index, const T (&x)[N]) const {
    if constexpr (A == WHOLE) {
      constexpr int BITS = Packed<S>::BITS;
      Packed<S> packed = {};
      EACH packed.word[i * BITS / 32] |= S::narrow(x[i]) << (i * BITS % 32);
      packed.store(locate<S>(index, first));
    } else {
      EACH if (has(i)) * locate<S>(index, first + i) = S::narrow(x[i]);
    }
  }

  INLINE float loadScale(int index) const {
    return F32::widen(has(0) ? *locate<F32>(index, first / BLOCK) : 0);
  }

  INLINE void storeScale(int index, float scale) const {
    // The shuffle also waits for all lanes to have read the old scale.
    scale = __shfl_sync(WARP, scale, 0, BLOCK / N);
    if (has(0) && first % BLOCK == 0)
      *locate<F32>(index, first / BLOCK) = F32::narrow(scale);
  }

  // A block is the elements of a few neighbouring lanes, which all get the
  // result.
  template <typename R> INLINE float reduce(const float (&x)[N]) const {
    float result = R::identity();
    EACH if (has(i)) result = R::combine(result, x[i]);
#pragma unroll
    for (int lanes = BLOCK / N / 2; lanes > 0; lanes /= 2)
      result = R::combine(result, __shfl_xor_sync(WARP, result, lanes));
    return result;
  }
};

struct Sum {
  static INLINE float identity() { return 0; }
  static INLINE float combine(float a, float b) { return a + b; }
};

struct Max {
  static INLINE float identity() { return __int_as_float(0xFF800000u); }
  static INLINE float combine(float a, float b) { return b > a ? b : a; }
};

struct Min {
  static INLINE float identity() { return __int_as_float(0x7F800000u); }
  static INLINE float combine(float a, float b) { return b < a ? b : a; }
};

// Runs `Trip` over this block's chunk. The bounds are the same for all threads,
// so that whole warps reach each shuffle.
template <typename Trip, Access A> INLINE void sweep(const i64 *table) {
  const i64 *job = findJob(table);
  const i64 begin = (blockIdx.x - job[JOB_FIRST_CHUNK]) * CHUNK;
  const i64 rest = job[JOB_ELEMENTS] - begin;
  const int length = rest < CHUNK ? (int)rest : CHUNK;
#pragma unroll 1
  for (int done = 0; done < length; done += THREADS * N) {
    const int offset = done + threadIdx.x * N;
    if (A != STRIDED && done + THREADS * N > length)
      Trip::run(Cursor<A == STRIDED ? A : PARTIAL>{job, begin + offset,
                                                   length - offset});
    else
      Trip::run(Cursor<A>{job, begin + offset, length - offset});
  }
}
