// Cuts memory into arrays.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_WORKSPACE_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_WORKSPACE_H

#include <cstddef>
#include <cstdint>

namespace fusestep::runtime::cpu {

/// One with no memory only measures, so the code that lays one out also
/// gives its size. A copy hands out the same memory again.
class Workspace {
public:
  /// Libraries round alike from run to run only if their arrays are aligned
  /// alike.
  static constexpr size_t alignment = 64;

  explicit Workspace(std::byte *memory = nullptr) : memory(memory) {}

  template <typename T> T *take(int64_t count) {
    T *taken = memory ? reinterpret_cast<T *>(memory + used) : nullptr;
    used += (count * sizeof(T) + alignment - 1) / alignment * alignment;
    return taken;
  }

  /// What lies past `shares` shares of `bytes` each.
  [[nodiscard]] Workspace skip(int32_t shares, size_t bytes) const {
    return Workspace(memory + used + shares * bytes);
  }

  [[nodiscard]] size_t getUsed() const { return used; }

private:
  std::byte *memory;
  size_t used = 0;
};

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_WORKSPACE_H
