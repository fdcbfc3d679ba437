// A shared library that is opened at run time and never closed.

#ifndef FUSESTEP_RUNTIME_CUDA_LIBRARY_H
#define FUSESTEP_RUNTIME_CUDA_LIBRARY_H

#include "runtime/core/Error.h"

#include <dlfcn.h>

namespace fusestep::runtime::cuda {

struct Library {
  /// Converts to whatever function pointer it is assigned to.
  struct Symbol {
    void *address;

    template <typename Function> operator Function *() const {
      return reinterpret_cast<Function *>(address);
    }
  };

  Symbol operator[](const char *symbol) const {
    void *address = dlsym(handle, symbol);
    if (!address)
      throw Error(FUSESTEP_SYSTEM, "'", name, "' lacks ", symbol,
                  "; CUDA 12 or later is needed");
    return {address};
  }

  std::string name;
  void *handle;
};

/// One of the libraries of the CUDA toolkit.
struct ToolkitPart {
  const char *title;
  /// The environment variable that names it outright.
  const char *variable;
  /// Its Python package, after "nvidia-".
  const char *package;
  const char *file;
  /// What follows `file` in CUDA 12. In CUDA 13 it is one more.
  int version;
};

Library findLibrary(const ToolkitPart &part);

} // namespace fusestep::runtime::cuda

#endif // FUSESTEP_RUNTIME_CUDA_LIBRARY_H
