// The runtime is built for the oldest CPU, but a few loops need wider vectors.
// Shared with the Python package. Like abi.h, it is private.

#ifndef FUSESTEP_CLONES_HPP
#define FUSESTEP_CLONES_HPP

/// Compiles a function for each generation of CPU, and picks one on loading.
#ifdef __x86_64__
#define FUSESTEP_CLONE_FOR_CPUS                                                \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define FUSESTEP_CLONE_FOR_CPUS
#endif

#endif // FUSESTEP_CLONES_HPP
