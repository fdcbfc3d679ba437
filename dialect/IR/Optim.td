// The whole dialect, as TableGen's generators take it.

include "SpecOps.td"
include "PlanOps.td"
include "MatrixOps.td"
