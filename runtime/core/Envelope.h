// What saved state and bundles have in common. A file is a Preamble, a header
// in JSON, the bytes that the header describes, and the XXH3 hash of all that.
// Numbers are little-endian.

#ifndef FUSESTEP_RUNTIME_CORE_ENVELOPE_H
#define FUSESTEP_RUNTIME_CORE_ENVELOPE_H

#include "runtime/core/Json.h"

#include <array>
#include <bit>
#include <span>

namespace fusestep::runtime {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::span<const std::byte>;

struct Preamble {
  constexpr Preamble(std::string_view name, uint64_t format) : format(format) {
    name.copy(magic.data(), magic.size());
  }

  std::array<char, 8> magic{};
  uint64_t format;
  uint64_t headerBytes = 0;
};

/// Checks that `file` is whole and begins like `expected`, which messages call
/// `kind`. Returns the header, and leaves `file` at what that describes.
json::value openEnvelope(Bytes &file, const Preamble &expected,
                         std::string_view kind);

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_ENVELOPE_H
