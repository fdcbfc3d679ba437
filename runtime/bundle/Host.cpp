#include "runtime/bundle/Host.h"

namespace fusestep::runtime::bundle {

std::vector<std::string_view> getRunnableCpus() {
#ifdef __x86_64__
  __builtin_cpu_init();
  std::vector<std::string_view> cpus;
  if (__builtin_cpu_supports("x86-64-v4")) {
    // A hypervisor may hide any of Zen 4's extensions.
    if (__builtin_cpu_is("amdfam19h") && __builtin_cpu_supports("avx512bf16") &&
        __builtin_cpu_supports("avx512bitalg") &&
        __builtin_cpu_supports("avx512ifma") &&
        __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512vbmi2") &&
        __builtin_cpu_supports("avx512vnni") &&
        __builtin_cpu_supports("avx512vpopcntdq") &&
        __builtin_cpu_supports("gfni") && __builtin_cpu_supports("sse4a"))
      cpus.emplace_back("znver4");
    cpus.emplace_back("avx512");
  }
  if (__builtin_cpu_supports("x86-64-v3"))
    cpus.emplace_back("avx2");
  cpus.emplace_back("x86-64");
  return cpus;
#else
  return {"neon"};
#endif
}

} // namespace fusestep::runtime::bundle
