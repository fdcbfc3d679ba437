#include "runtime/core/Envelope.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

namespace fusestep::runtime {

json::value openEnvelope(Bytes &file, const Preamble &expected,
                         std::string_view kind) {
  Preamble found = expected;
  uint64_t hash = 0;
  if (file.size() < sizeof found + sizeof hash ||
      std::memcmp(file.data(), found.magic.data(), found.magic.size()) != 0)
    refuse("it is not ", kind);
  std::memcpy(&found, file.data(), sizeof found);
  if (found.format != expected.format)
    refuse("it has format ", found.format, ", and this runtime reads format ",
           expected.format);
  std::memcpy(&hash, file.last(sizeof hash).data(), sizeof hash);
  file = file.first(file.size() - sizeof hash);
  if (hash != XXH3_64bits(file.data(), file.size()) ||
      found.headerBytes > file.size() - sizeof found)
    refuse("it is truncated or damaged");
  const auto *header =
      reinterpret_cast<const char *>(file.data() + sizeof found);
  file = file.subspan(sizeof found + found.headerBytes);
  return json::parse({header, found.headerBytes});
}

} // namespace fusestep::runtime
