#include "runtime/core/Files.h"

#include "runtime/core/Error.h"

#include <boost/interprocess/file_mapping.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <random>

namespace fusestep::runtime {

FileDraft::FileDraft(std::string target)
    : path(std::move(target)),
      draft(concat(path, '.', std::hex, std::random_device()(), ".tmp")),
      descriptor(
          open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor < 0)
    fail();
}

FileDraft::~FileDraft() {
  close(descriptor);
  if (!draft.empty())
    unlink(draft.c_str());
}

void FileDraft::fail() const {
  throw Error(FUSESTEP_SYSTEM, "cannot write '", path,
              "': ", std::generic_category().message(errno));
}

void FileDraft::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written >= 0)
      bytes = bytes.subspan(written);
    else if (errno != EINTR)
      fail();
  }
}

void FileDraft::commit() {
  if (fsync(descriptor) != 0 || rename(draft.c_str(), path.c_str()) != 0)
    fail();
  draft.clear();
  // The new name lasts through a crash only once its folder is written too.
  const std::filesystem::path folder =
      std::filesystem::absolute(path).parent_path();
  if (const int entries = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
      entries >= 0) {
    fsync(entries);
    close(entries);
  }
}

MappedFile::MappedFile(const std::string &path) {
  namespace ipc = boost::interprocess;
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  try {
    if (error)
      throw std::system_error(error);
    if (size > 0)
      region = {ipc::file_mapping(path.c_str(), ipc::read_only),
                ipc::read_only};
  } catch (const std::exception &cause) {
    throw Error(FUSESTEP_SYSTEM, "cannot read '", path, "': ", cause.what());
  }
}

} // namespace fusestep::runtime
