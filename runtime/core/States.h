// Named state that the caller binds or the runtime allocates.

#ifndef FUSESTEP_RUNTIME_CORE_STATES_H
#define FUSESTEP_RUNTIME_CORE_STATES_H

#include "runtime/core/Outline.h"
#include "runtime/cpu/Memory.h"

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <vector>

namespace fusestep::runtime {

/// Checks a descriptor, and that a GPU's tensor is really there.
Tensor importTensor(const fusestep_tensor &descriptor);

/// Puts a tensor, or nothing, in `slot`. Returns whether more than the address
/// changed.
bool assign(std::optional<Tensor> &slot, const fusestep_tensor *descriptor);

void verifyWritable(std::string_view what, const Tensor &tensor);

/// Gives zeros for a layout, paged if asked.
using Allocator = std::function<Memory(const Tensor &, bool)>;

/// Memory that only the runtime sees.
struct Owned {
  /// Keeps the memory if it has this layout already.
  void provide(const Tensor &layout, const Allocator &allocate);

  Tensor tensor;
  Memory memory;
};

/// The state of a parameter or a group. Its tensors stay at one address.
class States {
public:
  struct Binding {
    std::string name;
    std::optional<Tensor> tensor;
    /// Set where the runtime allocated the tensor.
    Memory memory;
    /// What it was last written in. Two formats may share a layout.
    std::string format;
  };

  /// A buffer that the plan needs.
  struct Need {
    Binding *binding;
    Tensor layout;
    bool perElement;
    bool paged;
    std::string format;
    Spread spread{}; // NOLINT(*-redundant-member-init)
  };

  /// Returns whether more than the address changed.
  bool bind(std::string_view name, const fusestep_tensor *descriptor);
  Binding &find(std::string_view name);

  /// Valid until the next call of this, or a change of `needs`.
  std::span<const fusestep_state> describe();
  /// Whether any of what is needed exists.
  [[nodiscard]] bool isStarted() const;

  /// Checks what is bound against the needs, and allocates what is not.
  void complete(const Allocator &allocate);
  /// Follow complete, once the call that needed it has succeeded or failed.
  void commit();
  /// Returns whether it freed anything.
  bool rollBack();

  std::vector<Need> needs;

private:
  void verify(const Binding &binding) const;

  std::list<Binding> bindings;
  std::vector<fusestep_state> description;
  /// The strides in `description`, which must outlive a binding.
  std::vector<Shape> describedStrides;
  /// Allocated by a call that may yet fail.
  std::vector<Binding *> provisional;
  bool committed = false;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_STATES_H
