// A sound saved state or bundle, for a fuzzer to vary. Its hash is made anew,
// or no variation would get past that check.

#ifndef FUSESTEP_TEST_FUZZ_SAMPLE_H
#define FUSESTEP_TEST_FUZZ_SAMPLE_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

namespace fusestep::fuzz {

class Sample {
public:
  Sample() = default;

  /// Seeds the corpus, which is the last argument, with the file and its
  /// header.
  Sample(std::string bytes, int argc, char **argv) : file(std::move(bytes)) {
    std::memcpy(&headerBytes, &file[lengthAt], sizeof headerBytes);
    file.resize(file.size() - sizeof(XXH64_hash_t));
    if (const std::filesystem::path corpus = argv[argc - 1];
        std::filesystem::is_directory(corpus)) {
      std::ofstream(corpus / "file") << file;
      std::ofstream(corpus / "header") << file.substr(headerAt, headerBytes);
    }
  }

  /// The input is another header for the sample, or else a whole file.
  [[nodiscard]] std::string vary(const uint8_t *data, uint64_t size) const {
    std::string bytes(data, data + size);
    if (bytes.starts_with('{')) {
      bytes = std::string(file).replace(headerAt, headerBytes, bytes);
      std::memcpy(&bytes[lengthAt], &size, sizeof size);
    }
    const XXH64_hash_t hash = XXH3_64bits(bytes.data(), bytes.size());
    return bytes.append(reinterpret_cast<const char *>(&hash), sizeof hash);
  }

private:
  static constexpr size_t lengthAt = 16, headerAt = 24;

  std::string file;
  uint64_t headerBytes = 0;
};

} // namespace fusestep::fuzz

#endif // FUSESTEP_TEST_FUZZ_SAMPLE_H
