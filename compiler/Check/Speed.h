// Times a compiled step against the stream: a pass over the same buffers that
// computes nothing, and so the limit that memory sets.

#ifndef FUSESTEP_COMPILER_CHECK_SPEED_H
#define FUSESTEP_COMPILER_CHECK_SPEED_H

#include "compiler/Check/Trial.h"

namespace fusestep::checker {

struct Speed {
  /// For each weight.
  double nanoseconds = 0;
  /// The stream's time over the step's.
  double ofStream = 0;
};

Speed measureSpeed(const Subject &subject, const Case &setup);

} // namespace fusestep::checker

#endif // FUSESTEP_COMPILER_CHECK_SPEED_H
