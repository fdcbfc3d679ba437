// Reads and writes the runtime's buffers as the manual lays them out.

#ifndef FUSESTEP_COMPILER_CHECK_STORAGE_H
#define FUSESTEP_COMPILER_CHECK_STORAGE_H

#include "fusestep/runtime.h"
#include "interpreter/Rule.h"

namespace fusestep::checker {

using interpreter::Array;
using interpreter::Format;

/// The format that holds each value as one number of this type.
Format getPlainFormat(fusestep_dtype type);
/// Likewise, as an unsigned integer.
Format getIntegerFormat(unsigned bits);

/// The bytes of `values` in a plain format of up to 32 bits.
std::vector<uint8_t> encode(const Format &format, const Array &values);

/// The values of codes, and of their blocks' `scales`.
Array decode(const Format &format, bool nonnegative, interpreter::Shape shape,
             const void *codes, std::span<const void *const> scales = {});

/// What is left of `values` once they have been stored and read.
Array store(const Format &format, bool nonnegative, Array values);

/// Likewise, had each gone to the neighbour on its other side, as stochastic
/// rounding may take it.
Array storeAcross(const Format &format, bool nonnegative, const Array &values);

/// One output's values among a parameter's or a group's buffers.
Array readState(std::span<const fusestep_state> buffers,
                const interpreter::Output &output, interpreter::Shape shape,
                const Format &format);

int64_t countBytes(const fusestep_tensor &tensor);

} // namespace fusestep::checker

#endif // FUSESTEP_COMPILER_CHECK_STORAGE_H
