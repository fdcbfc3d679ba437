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

struct UI4 {
  static INLINE unsigned narrow(int x) { return x < 0 ? 0 : x > 15 ? 15 : x; }
};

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
