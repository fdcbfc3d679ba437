// Which reductions across tensors a step makes, and in what order.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_EPOCHS_H
#define FUSESTEP_DIALECT_TRANSFORMS_EPOCHS_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// Marks an `optim.let` of what a dropped state would have been given. It holds
/// no reduction across tensors, and is never expanded.
inline constexpr llvm::StringLiteral droppedAttrName = "optim.dropped";

/// One for each reduction across tensors, in the order of evaluation: its
/// epoch, or nothing if no tensor needs it.
using Epochs = llvm::SmallVector<std::optional<size_t>>;

/// `ops` are a plan's loads, stores and expressions, not yet expanded. The
/// answer is the same for all of a group's tensors, whatever their traits.
mlir::FailureOr<Epochs> findEpochs(llvm::ArrayRef<mlir::Operation *> ops);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_EPOCHS_H
