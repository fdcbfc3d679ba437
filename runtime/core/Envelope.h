// What saved state and bundles have in common. A file is a Preamble, a header
// in JSON, the bytes that the header describes, and the XXH3 hash of all that.
// Numbers are little-endian.

#ifndef FUSESTEP_RUNTIME_CORE_ENVELOPE_H
#define FUSESTEP_RUNTIME_CORE_ENVELOPE_H

#include "runtime/core/Error.h"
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

/// Calls `read`, which takes in an envelope. An error then begins with
/// `failure`, and one from the JSON is blamed on the header.
template <typename Read>
decltype(auto) unpack(std::string_view failure, const Read &read) {
  try {
    return read();
  } catch (const Error &error) {
    throw Error(error.status, failure, ": ", error.what());
  } catch (const std::bad_alloc &) {
    throw;
  } catch (const std::exception &error) {
    refuse(failure, ": its header is malformed: ", error.what());
  }
}

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_ENVELOPE_H
