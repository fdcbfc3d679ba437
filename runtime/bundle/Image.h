// A plan's kernels in executable memory. The compiler has linked them already,
// so that they run at any page and need only the addresses of their imports.

#ifndef FUSESTEP_RUNTIME_BUNDLE_IMAGE_H
#define FUSESTEP_RUNTIME_BUNDLE_IMAGE_H

#include "fusestep/abi.h"
#include "runtime/core/Json.h"

#include <memory>

namespace fusestep::runtime::bundle {

class Image {
public:
  /// `layout` has the offsets in `code` of the "kernels" and the "imports".
  Image(std::string_view code, const json::value &layout);

  /// One for each phase, as in fusestep_program.
  std::vector<fusestep_kernel> kernels;

private:
  struct Unmap {
    void operator()(char *pages) const;

    size_t bytes;
  };

  std::unique_ptr<char, Unmap> memory;
};

} // namespace fusestep::runtime::bundle

#endif // FUSESTEP_RUNTIME_BUNDLE_IMAGE_H
