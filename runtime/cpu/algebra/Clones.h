// The runtime is built for the oldest CPU, but a few loops need wider vectors.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_CLONES_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_CLONES_H

/// Compiles a function for each generation of CPU, and picks one on loading.
#ifdef __x86_64__
#define FUSESTEP_CLONE_FOR_CPUS                                                \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define FUSESTEP_CLONE_FOR_CPUS
#endif

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_CLONES_H
