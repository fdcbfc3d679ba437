// How a kernel finds its work in the table.
//
// The files of this folder go before every generated kernel, after cuda_table.h
// and the constants N, BLOCK, SLICED and BUFFERS. They need no header, and are
// plain C++ apart from CUDA's built-ins, so that tests can run them on the
// host.

using namespace fusestep::table;

#define INLINE __device__ __forceinline__
#define EACH _Pragma("unroll") for (int i = 0; i < N; ++i)

constexpr unsigned WARP = 0xFFFFFFFFu;

template <typename T> INLINE T *global(Address address) {
#ifdef __CUDA_ARCH__
  return (T *)__cvta_global_to_generic(address);
#else
  return (T *)address;
#endif
}

template <typename T> INLINE T *buffer(const Job *job, int index) {
  return global<T>(((const Address *)(job + 1))[index]);
}

INLINE bool isSkipped(const Launch *launch) {
  return launch->overflow && *global<float>(launch->overflow) != 0;
}

INLINE const Job *jobAt(const Launch *launch, i64 index) {
  return global<Job>(launch->items +
                     index * (sizeof(Job) + BUFFERS * sizeof(Address)));
}

// For a kernel with a thread for each job; null if this one has nothing to do.
INLINE const Job *findThreadsJob(const Launch *launch) {
  const int index = blockIdx.x * blockThreads + threadIdx.x;
  return index < launch->count && !isSkipped(launch) ? jobAt(launch, index)
                                                     : nullptr;
}

// What a block of a loop or a fold works on.
struct Task {
  const Job *job;
  // Among the job's own.
  i64 block;
  Walk walk;
};

// The last job that begins at or before this block.
template <typename Loop> INLINE Task findTask(const Launch *launch) {
  const i64 *firstBlocks = (const i64 *)(launch + 1);
  int low = 0;
  for (int high = (int)launch->count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (firstBlocks[middle] <= blockIdx.x)
      low = middle;
    else
      high = middle;
  }
  const Job *job = jobAt(launch, low);
  return {job, blockIdx.x - firstBlocks[low], Loop::getWalk(job, job->shape)};
}

INLINE double loadHyper(const Hyper *hypers, int slot) {
  const Hyper &hyper = hypers[slot];
  return hyper.kind == Hyper::Kind::AtF32   ? *global<float>(hyper.word)
         : hyper.kind == Hyper::Kind::AtF64 ? *global<double>(hyper.word)
                                            : __longlong_as_double(hyper.word);
}
