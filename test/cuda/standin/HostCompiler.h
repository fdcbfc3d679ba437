// Turns CUDA C++ into a shared library for the host, with every access checked.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_HOSTCOMPILER_H
#define FUSESTEP_TEST_CUDA_STANDIN_HOSTCOMPILER_H

#include <string>

namespace standin {

struct Compiled {
  /// A path; empty if the source does not compile.
  std::string library;
  std::string log;
};

/// Caches in $FUSESTEP_STANDIN_CACHE, or else in the build tree.
Compiled compileForHost(const std::string &source);

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_HOSTCOMPILER_H
