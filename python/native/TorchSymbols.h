// Looks into the torch that the process has loaded.

#ifndef FUSESTEP_PYTHON_NATIVE_TORCHSYMBOLS_H
#define FUSESTEP_PYTHON_NATIVE_TORCHSYMBOLS_H

#include <dlfcn.h>

namespace fusestep::python {

/// A symbol of torch's library or of one that it links, or null.
inline void *findInTorch(const char *name) {
  void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  return torch ? dlsym(torch, name) : nullptr;
}

} // namespace fusestep::python

#endif // FUSESTEP_PYTHON_NATIVE_TORCHSYMBOLS_H
