// optim.gather, by one block.

// Combines what `read` makes of each share.
template <typename R, typename T, typename Read>
INLINE T combineShares(const Pooling &pooling, T value, Read read) {
  const Address *shares = global<Address>(pooling.slots);
#pragma unroll 4
  for (int index = threadIdx.x; index < pooling.shares; index += blockThreads)
    value = R::combine(value, read(global<const double>(shares[index])));
  return combineThreads<R>(value);
}

template <typename R> INLINE double reduceShares(const Pooling &pooling) {
  return combineShares<R, double>(pooling, R::identity(),
                                  [](const double *share) { return *share; });
}

// Between the bits of a real and an integer that sorts as it does, either way.
INLINE i64 flipNegative(i64 bits) {
  return bits < 0 ? bits ^ 0x7FFFFFFFFFFFFFFF : bits;
}

INLINE i64 getRank(const double *share) {
  return *share != *share ? 0x7FF8000000000000
                          : flipNegative(__double_as_longlong(*share));
}

// The weight at or below a rank rises only at the ranks of the shares, so a
// bisection ends at one of them. Unlike a sort, it needs no memory.
INLINE double findQuantile(const Pooling &pooling) {
  const auto weighUpTo = [&](i64 rank) {
    return combineShares<Sum>(pooling, 0.0, [&](const double *share) {
      return getRank(share) <= rank ? share[1] : 0.0;
    });
  };
  const auto rank = [](const double *share) { return getRank(share); };
  const double *first = global<double>(*global<Address>(pooling.slots));
  i64 low = combineShares<Min>(pooling, rank(first), rank);
  i64 high = combineShares<Max>(pooling, rank(first), rank);
  const double wanted = first[2] * weighUpTo(high);
  while (low < high) {
    const i64 middle = (low >> 1) + (high >> 1) + (low & high & 1);
    if (weighUpTo(middle) >= wanted)
      high = middle;
    else
      low = middle + 1;
  }
  return __longlong_as_double(flipNegative(low));
}

INLINE void poolShares(const Launch *launch) {
  if (isSkipped(launch))
    return;
  const Pooling pooling = global<Pooling>(launch->items)[blockIdx.x];
  const double value =
      pooling.kind == Pooling::Kind::Sum   ? reduceShares<Sum>(pooling)
      : pooling.kind == Pooling::Kind::Max ? reduceShares<Max>(pooling)
      : pooling.kind == Pooling::Kind::Min ? reduceShares<Min>(pooling)
                                           : findQuantile(pooling);
  const Address *results = global<Address>(pooling.slots) + pooling.shares;
  for (int index = threadIdx.x; index < pooling.results; index += blockThreads)
    *global<double>(results[index]) = value;
}
