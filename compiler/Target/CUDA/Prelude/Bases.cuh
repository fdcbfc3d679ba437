// Into and out of the libraries that find singular vectors.

// A block for each chunk. The libraries see zeros for what is not finite.
INLINE void widenSource(Basis *record) {
  const float *from = global<float>(record->source);
  double *to = global<double>(record->widened);
  const i64 begin = (i64)blockIdx.x * chunkItems;
  const i64 end = Min::combine(record->elements, begin + chunkItems);
  for (i64 at = begin + threadIdx.x; at < end; at += blockThreads) {
    const bool finite = fabsf(from[at]) < Min::identity();
    to[at] = finite ? from[at] : 0;
    if (!finite)
      record->faults[0] = 1;
  }
}

// A block for each vector, whose entry of largest magnitude is made positive.
INLINE void storeBasis(const Basis *record) {
  for (const int fault : record->faults)
    if (fault != 0)
      return;
  const i64 height = record->height;
  const double *from = global<double>(record->vectors) + blockIdx.x * height;
  float least = 0, most = 0;
  for (i64 row = threadIdx.x; row < height; row += blockThreads) {
    least = Min::combine(least, (float)from[row]);
    most = Max::combine(most, (float)from[row]);
  }
  least = combineThreads<Min>(least);
  most = combineThreads<Max>(most);
  float *to = global<float>(record->basis) + blockIdx.x * record->columnStride;
  for (i64 row = threadIdx.x; row < height; row += blockThreads)
    to[row * record->rowStride] = -least > most ? -from[row] : from[row];
}
