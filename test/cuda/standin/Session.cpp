#include "Session.h"

#include <algorithm>

namespace standin {
namespace {

uintptr_t getBegin(const Operand &operand) {
  return reinterpret_cast<uintptr_t>(operand.data);
}

bool overlap(const Operand &a, const Operand &b) {
  return getBegin(a) < getBegin(b) + b.bytes &&
         getBegin(b) < getBegin(a) + a.bytes;
}

} // namespace

bool Session::canReach(const std::vector<Operand> &operands) const {
  return std::ranges::all_of(operands, [&](const Operand &operand) {
    const Allocation *found = findAllocation(operand.data, operand.bytes);
    return found && found->isVisibleTo(context->device) &&
           getBegin(operand) % operand.alignment == 0 &&
           std::ranges::none_of(operands, [&](const Operand &other) {
             return other.written && &other != &operand &&
                    overlap(operand, other);
           });
  });
}

CUresult Session::enqueue(std::vector<Operand> operands, Action routine) const {
  Stream *own = stream;
  STANDIN_TRY(resolveOwn(own));
  return submit(*own, [session = *this, operands = std::move(operands),
                       routine = std::move(routine)] {
    return session.canReach(operands) ? routine() : CUDA_ERROR_ILLEGAL_ADDRESS;
  });
}

} // namespace standin
