// Files that are written whole or not at all, and read without a copy.

#ifndef FUSESTEP_RUNTIME_CORE_FILES_H
#define FUSESTEP_RUNTIME_CORE_FILES_H

#include <boost/interprocess/mapped_region.hpp>

#include <span>
#include <string>

namespace fusestep::runtime {

/// A temporary file beside `path`, which takes its place on commit.
class FileDraft {
public:
  explicit FileDraft(std::string path);
  FileDraft(const FileDraft &) = delete;
  FileDraft &operator=(const FileDraft &) = delete;
  ~FileDraft();

  void write(std::span<const std::byte> bytes);
  void commit();

private:
  [[noreturn]] void fail() const;

  std::string path;
  std::string draft;
  int descriptor;
};

class MappedFile {
public:
  explicit MappedFile(const std::string &path);

  [[nodiscard]] std::span<const std::byte> getBytes() const {
    return {static_cast<const std::byte *>(region.get_address()),
            region.get_size()};
  }

private:
  boost::interprocess::mapped_region region;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_FILES_H
