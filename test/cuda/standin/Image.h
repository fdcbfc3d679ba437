// The stand-in's cubin and PTX: the source, and what it was compiled for.

#ifndef FUSESTEP_TEST_CUDA_STANDIN_IMAGE_H
#define FUSESTEP_TEST_CUDA_STANDIN_IMAGE_H

#include <optional>
#include <sstream>
#include <string>

namespace standin {

struct Image {
  bool isPtx = false;
  int architecture = 0;
  std::string source;

  /// Ends in a NUL, since cuModuleLoadData is given no size.
  std::string serialize() const {
    std::ostringstream out;
    out << "stand-in " << (isPtx ? "ptx " : "cubin ") << architecture << ' '
        << source.size() << '\n'
        << source << '\0';
    return out.str();
  }

  static std::optional<Image> parse(const char *text) {
    std::istringstream in(text);
    std::string magic, kind;
    Image image;
    size_t size = 0;
    in >> magic >> kind >> image.architecture >> size;
    std::getline(in.ignore(), image.source, '\0');
    if (!in || magic != "stand-in" || size != image.source.size())
      return std::nullopt;
    image.isPtx = kind == "ptx";
    return image;
  }
};

} // namespace standin

#endif // FUSESTEP_TEST_CUDA_STANDIN_IMAGE_H
