#include "runtime/bundle/Image.h"

#include "runtime/core/Error.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>

namespace fusestep::runtime::bundle {
namespace {

/// Kernels call pow and the like, and on old CPUs the f16 conversions. These
/// are the libraries that the JIT searches, so the results are the same.
void *findImport(const std::string &name) {
  static void *const math = dlopen("libm.so.6", RTLD_NOW);
  static void *const support = dlopen("libgcc_s.so.1", RTLD_NOW);
  for (void *library : {math, support})
    if (void *address = library ? dlsym(library, name.c_str()) : nullptr)
      return address;
  throw Error(FUSESTEP_SYSTEM, "its kernels call ", name,
              ", which is in neither libm.so.6 nor libgcc_s.so.1");
}

[[noreturn]] void failToMap() {
  throw Error(errno == ENOMEM ? FUSESTEP_OUT_OF_MEMORY : FUSESTEP_SYSTEM,
              "cannot make executable memory: ",
              std::generic_category().message(errno));
}

} // namespace

Image::Image(std::string_view code, const json::value &layout)
    : memory(nullptr, {code.size()}) {
  void *pages = mmap(nullptr, code.size(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    failToMap();
  memory.reset(static_cast<char *>(pages));
  const auto locate = [&](const json::value &offset, size_t bytes) {
    if (code.size() < bytes || offset.to_number<size_t>() > code.size() - bytes)
      refuse("it points outside its code");
    return memory.get() + offset.to_number<size_t>();
  };

  code.copy(memory.get(), code.size());
  for (const json::value &import : layout.at("imports").as_array()) {
    void *address = findImport(member<std::string>(import, "name"));
    std::memcpy(locate(import.at("slot"), sizeof address), &address,
                sizeof address);
  }
  for (const json::value &offset : layout.at("kernels").as_array())
    kernels.push_back(offset.is_null() ? nullptr
                                       : reinterpret_cast<fusestep_kernel>(
                                             locate(offset, 1)));
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0)
    failToMap();
  __builtin___clear_cache(memory.get(), memory.get() + code.size());
}

void Image::Unmap::operator()(char *pages) const { munmap(pages, bytes); }

} // namespace fusestep::runtime::bundle
