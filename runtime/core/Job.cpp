#include "runtime/core/Job.h"

namespace fusestep::runtime {

Grid Job::getGrid(Plan::Kind kind) const {
  const Grid whole = {facts[FUSESTEP_FACT_MATRICES], facts[FUSESTEP_FACT_ROWS],
                      facts[FUSESTEP_FACT_COLUMNS]};
  switch (kind) {
  case Plan::Kind::Matrices:
    return {1, 1, whole.matrices};
  case Plan::Kind::Rows:
    return {1, whole.matrices, whole.rows};
  case Plan::Kind::Columns:
    return {1, whole.matrices, whole.columns};
  default:
    return plan->isLocal() ? Grid{1, 1, elements} : whole;
  }
}

int64_t Job::count(Plan::Extent extent) const {
  switch (extent) {
  case Plan::Extent::Matrix:
    return getGrid(Plan::Kind::Matrices).countItems();
  case Plan::Extent::Row:
    return getGrid(Plan::Kind::Rows).countItems();
  case Plan::Extent::Column:
    return getGrid(Plan::Kind::Columns).countItems();
  default:
    return 1;
  }
}

} // namespace fusestep::runtime
