#include "runtime/core/Job.h"

namespace fusestep::runtime {

Grid Job::getGrid(Plan::Kind kind, Plan::Space space) const {
  if (plan->isLocal() && !ragged)
    return {1, 1, elements};
  const Grid whole = shape.resolve(space);
  switch (kind) {
  case Plan::Kind::Matrices:
    return {1, 1, whole.matrices};
  case Plan::Kind::Rows:
    return {1, whole.matrices, whole.rows};
  case Plan::Kind::Columns:
    return {1, whole.matrices, whole.columns};
  default:
    return whole;
  }
}

int64_t Job::countSlice(const Plan::Phase &phase) const {
  return ragged && phase.kind == Plan::Kind::Sweep
             ? shape.resolve(phase.space)
                   .countSlice(outline->countSliceMatrices())
             : 0;
}

int64_t Job::count(const Plan::Buffer &buffer) const {
  switch (buffer.extent) {
  case Plan::Extent::Matrix:
    return getGrid(Plan::Kind::Matrices).countItems();
  case Plan::Extent::Row:
    return getGrid(Plan::Kind::Rows).countItems();
  case Plan::Extent::Column:
    return getGrid(Plan::Kind::Columns).countItems();
  case Plan::Extent::Element:
    return getGrid(Plan::Kind::Sweep, buffer.space).countItems();
  default:
    return buffer.slots;
  }
}

} // namespace fusestep::runtime
