// Lays a step's jobs out as fusestep/cuda_table.h describes.

#ifndef FUSESTEP_RUNTIME_CUDA_TABLE_H
#define FUSESTEP_RUNTIME_CUDA_TABLE_H

#include "runtime/core/Job.h"

#include <map>

namespace fusestep::runtime::cuda {

class Table {
public:
  /// Jobs that one launch of each phase covers.
  struct Batch {
    const Plan *plan;
    bool strided;
    std::vector<const Job *> jobs;
    /// The header's position in the table, in words.
    size_t header = 0;
    int64_t chunks = 0;
  };

  void build(std::span<const Job> jobs);

  /// In the order in which they must run.
  [[nodiscard]] std::span<const Batch> getBatches() const { return batches; }
  [[nodiscard]] size_t countBytes() const {
    return words.size() * sizeof(int64_t);
  }

  /// Writes the table to `to`, for use from the GPU's memory at `base`.
  void write(void *to, const void *base) const;

private:
  void group(std::span<const Job> jobs);
  void layOut(Batch &batch);
  size_t reserve(size_t count);
  void link(size_t from, size_t to);
  size_t addHypers(const Group &settings);
  size_t addLayouts(const Job &job);

  std::vector<Batch> batches;
  std::vector<int64_t> words;
  /// The words that hold an offset into the table, and need its address added.
  std::vector<size_t> links;
  std::map<const Group *, size_t> hypers;
};

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_TABLE_H
