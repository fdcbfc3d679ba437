// Reductions among threads. Each is a butterfly, so that its order is fixed and
// all who take part get the result.

struct Sum {
  static INLINE float identity() { return 0; }
  template <typename T> static INLINE T combine(T a, T b) { return a + b; }
};

struct Max {
  static INLINE float identity() { return __int_as_float(0xFF800000u); }
  template <typename T> static INLINE T combine(T a, T b) {
    return b > a ? b : a;
  }
};

struct Min {
  static INLINE float identity() { return __int_as_float(0x7F800000u); }
  template <typename T> static INLINE T combine(T a, T b) {
    return b < a ? b : a;
  }
};

// Among lanes whose numbers differ only in the bits from `low` to before
// `high`. The whole warp must call this.
template <typename R, typename T>
INLINE T combineLanes(T x, int low, int high) {
#pragma unroll 1
  for (int lane = 1 << low; lane < 1 << Min::combine(high, warpBits); lane *= 2)
    x = R::combine(x, __shfl_xor_sync(WARP, x, lane));
  return x;
}

// Likewise for threads, and the whole block.
template <typename R, typename T>
INLINE T combineThreads(T x, int low = 0, int high = blockBits) {
  __shared__ T offers[blockThreads];
  x = combineLanes<R>(x, low, high);
#pragma unroll 1
  for (int bit = Max::combine(low, warpBits); bit < high; ++bit) {
    offers[threadIdx.x] = x;
    __syncthreads();
    x = R::combine(x, offers[threadIdx.x ^ (1 << bit)]);
    __syncthreads();
  }
  return x;
}
