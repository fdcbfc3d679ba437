// A thread's view of its N consecutive items.

// Where element `number` is, under the layout at `address`. Inlining its
// divisions for every access would double the time that NVRTC takes.
static __device__ __attribute__((noinline)) i64 findOffset(Address address,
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

// Which of its items a thread has, and how it reaches them.
enum Access {
  WHOLE,         // All, by vectors.
  WHOLE_OR_NONE, // All, by vectors and within one row, or else none.
  PARTIAL,       // The first few, one by one.
  STRIDED        // Those, through the tensor's strides.
};

// An item's place in its grid.
struct Spot {
  i64 matrix, row, column;
};

template <Access A> struct Cursor {
  static constexpr bool VECTORS = A == WHOLE || A == WHOLE_OR_NONE;

  const Job *job;
  Grid grid;
  // The first item.
  i64 first;
  Spot spot;
  // The items that the thread has; it may be more than N, or negative.
  int left;
  // In a sweep of a sliced plan, the items in a slice.
  i64 slice;

  INLINE bool has(int i) const {
    return A == WHOLE || (VECTORS ? 0 : i) < left;
  }

  INLINE bool isInOneRow() const {
    return A == WHOLE_OR_NONE || (A == WHOLE && grid.columns % N == 0);
  }

  // The first item's number, if each slice were padded to whole units.
  INLINE i64 getPadded(int unit) const {
    if constexpr (SLICED)
      return first + first / slice * (-slice & (unit - 1));
    return first;
  }

  INLINE i64 getRow() const { return spot.matrix * grid.rows + spot.row; }

  template <typename S>
  INLINE typename S::Bits *locate(int index, i64 at) const {
    if constexpr (A == STRIDED)
      at = findOffset(global<Address>(job->layouts)[index], at);
    return buffer<typename S::Bits>(job, index) + at;
  }

  template <typename S, typename T>
  INLINE void loadVector(const void *from, T (&x)[N]) const {
    constexpr int BITS = Packed<S>::BITS;
    Packed<S> packed = {};
    if (has(0))
      packed.load(from);
    EACH x[i] = S::widen(
        (typename S::Bits)(packed.word[i * BITS / 32] >> (i * BITS % 32)));
  }

  template <typename S, typename T>
  INLINE void load(int index, T (&x)[N]) const {
    if constexpr (VECTORS) {
      loadVector<S>(locate<S>(index, first), x);
    } else {
      EACH x[i] = S::widen(has(i) ? *locate<S>(index, first + i) : 0);
    }
  }

  template <typename S, typename T>
  INLINE void store(int index, const T (&x)[N]) const {
    if constexpr (VECTORS) {
      constexpr int BITS = Packed<S>::BITS;
      Packed<S> packed = {};
      EACH packed.word[i * BITS / 32] |= S::narrow(x[i]) << (i * BITS % 32);
      if (has(0))
        packed.store(locate<S>(index, first));
    } else {
      EACH if (has(i)) * locate<S>(index, first + i) = S::narrow(x[i]);
    }
  }

  template <typename S, typename T>
  INLINE void loadRows(int index, T (&x)[N]) const {
    const auto *from = buffer<typename S::Bits>(job, index) + getRow();
    if (isInOneRow()) {
      const T value = S::widen(has(0) ? *from : 0);
      EACH x[i] = value;
      return;
    }
    // NVRTC 13.0 never returns if it is the pointer that moves on.
    i64 column = spot.column;
    int row = 0;
    EACH {
      x[i] = S::widen(has(i) ? from[row] : 0);
      const bool wraps = ++column == grid.columns;
      column = wraps ? 0 : column;
      row += wraps;
    }
  }

  template <typename S, typename T>
  INLINE void loadColumns(int index, T (&x)[N]) const {
    const auto *from =
        buffer<typename S::Bits>(job, index) + spot.matrix * grid.columns;
    if (isInOneRow())
      return loadVector<S>(from + spot.column, x);
    i64 row = spot.row, column = spot.column, base = 0;
    EACH {
      x[i] = S::widen(has(i) ? from[base + column] : 0);
      const bool wraps = ++column == grid.columns;
      column = wraps ? 0 : column;
      row += wraps;
      base += row == grid.rows ? grid.columns : 0;
      row = row == grid.rows ? 0 : row;
    }
  }

  INLINE void loadBits(int index, int (&x)[N]) const {
    const i64 bit = getPadded(8);
    const auto *bytes = buffer<unsigned char>(job, index) + (bit >> 3);
    const int skipped = VECTORS ? 0 : bit & 7;
    EACH x[i] =
        has(i) ? bytes[(skipped + i) >> 3] >> ((skipped + i) & 7) & 1 : 0;
  }

  INLINE void loadNibbles(int index, int (&x)[N]) const {
    const auto *bytes = buffer<unsigned char>(job, index) + (getPadded(2) >> 1);
    if constexpr (VECTORS) {
      const auto *words = (const unsigned *)bytes;
      EACH x[i] = has(0) ? words[i / 8] >> (i % 8 * 4) & 15 : 0;
    } else {
      const int skipped = getPadded(2) & 1;
      EACH x[i] =
          has(i) ? bytes[(skipped + i) >> 1] >> ((skipped + i) & 1) * 4 & 15
                 : 0;
    }
  }

  // For a tile, where a thread's items may lie in two blocks.
  INLINE void loadScales(int index, float (&x)[N]) const {
    const i64 item = getPadded(BLOCK);
    EACH x[i] = F32::widen(
        has(i) ? *locate<F32>(index, (item + (VECTORS ? 0 : i)) / BLOCK) : 0);
  }

  template <typename R> INLINE float combineOwn(const float (&x)[N]) const {
    float result = R::identity();
    EACH if (has(i)) result = R::combine(result, x[i]);
    return result;
  }

  // The rest are for chunks, where `first`, padded, is a multiple of N.

  INLINE void storeBits(int index, const int (&x)[N]) const {
    unsigned bits = 0;
    EACH if (has(i)) bits |= (x[i] & 1u) << i;
    EACH if (i % 8 == 0 && has(i))
        buffer<unsigned char>(job, index)[(getPadded(8) + i) >> 3] = bits >> i;
  }

  INLINE void storeNibbles(int index, const int (&x)[N]) const {
    auto *bytes = buffer<unsigned char>(job, index) + (getPadded(2) >> 1);
    unsigned words[N / 8] = {};
    EACH if (has(i)) words[i / 8] |= UI4::narrow(x[i]) << (i % 8 * 4);
    if constexpr (VECTORS) {
      EACH if (i % 8 == 0 && has(0))((unsigned *)bytes)[i / 8] = words[i / 8];
    } else {
      EACH if (i % 2 == 0 && has(i)) bytes[i / 2] = words[i / 8] >> (i % 8 * 4);
    }
  }

  INLINE float loadScale(int index) const {
    return F32::widen(has(0) ? *locate<F32>(index, getPadded(BLOCK) / BLOCK)
                             : 0);
  }

  INLINE void storeScale(int index, float scale) const {
    // The shuffle also waits for all lanes to have read the old scale.
    scale = __shfl_sync(WARP, scale, 0, BLOCK / N);
    if (const i64 item = getPadded(BLOCK); has(0) && item % BLOCK == 0)
      *locate<F32>(index, item / BLOCK) = F32::narrow(scale);
  }

  // A block is the elements of a few neighbouring lanes, which all get the
  // result.
  template <typename R> INLINE float reduce(const float (&x)[N]) const {
    float result = combineOwn<R>(x);
#pragma unroll
    for (int lanes = BLOCK / N / 2; lanes > 0; lanes /= 2)
      result = R::combine(result, __shfl_xor_sync(WARP, result, lanes));
    return result;
  }
};
