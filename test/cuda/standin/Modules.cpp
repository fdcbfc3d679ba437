// Loading modules and launching their kernels.

#include "HostCompiler.h"
#include "Image.h"
#include "Streams.h"
#include "Warps.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

using namespace standin;

struct standin::Module {
  Context *context;
  std::string source;
  void *library;
};

namespace {

constexpr unsigned maxThreads = 1024, maxBlocks = (1U << 31) - 1,
                   maxGridYZ = 65535, maxSharedBytes = 48U << 10;

CUresult checkArchitecture(const Image &image, int device) {
  if (image.isPtx)
    return require(image.architecture <= device, CUDA_ERROR_INVALID_PTX);
  return require(image.architecture <= device &&
                     image.architecture / 10 == device / 10,
                 CUDA_ERROR_NO_BINARY_FOR_GPU);
}

/// Reads a literal `__launch_bounds__` before the kernel's name.
unsigned getMaxThreads(const std::string &source, const std::string &name) {
  const std::string marker = "__launch_bounds__(";
  for (size_t at = 0; (at = source.find(marker, at)) != std::string::npos;) {
    at += marker.size();
    const size_t next = source.find_first_not_of(") \n", source.find(')', at));
    const unsigned bound = std::strtoul(&source[at], nullptr, 10);
    if (bound && source.compare(next, name.size() + 1, name + '(') == 0)
      return bound;
  }
  return maxThreads;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *bytes) {
  STANDIN_ENTER();
  STANDIN_TRY(require(module && bytes));
  const std::optional<Image> image =
      Image::parse(static_cast<const char *>(bytes));
  STANDIN_TRY(require(image.has_value(), CUDA_ERROR_INVALID_IMAGE));
  STANDIN_TRY(checkArchitecture(*image, getCurrentContext().architecture));
  const Compiled compiled = compileForHost(image->source);
  void *library = compiled.library.empty()
                      ? nullptr
                      : dlopen(compiled.library.c_str(), RTLD_NOW);
  if (!library) {
    std::fprintf(stderr, "CUDA stand-in: %s\n",
                 compiled.library.empty() ? compiled.log.c_str() : dlerror());
    return CUDA_ERROR_INVALID_IMAGE;
  }
  *module =
      Handles<Module>::add({&getCurrentContext(), image->source, library});
  ++counters.moduleLoads;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  STANDIN_ENTER();
  STANDIN_TRY(require(function && name));
  STANDIN_TRY(Handles<Module>::check(module));
  STANDIN_TRY(require(module->context == &getCurrentContext(),
                      CUDA_ERROR_INVALID_HANDLE));
  // dlsym also searches the libraries that the module needs.
  void *entry = dlsym(module->library, name);
  dl_find_object object{};
  STANDIN_TRY(require(entry && _dl_find_object(entry, &object) == 0 &&
                          object.dlfo_link_map == module->library,
                      CUDA_ERROR_NOT_FOUND));
  const auto begin = reinterpret_cast<uintptr_t>(object.dlfo_map_start),
             end = reinterpret_cast<uintptr_t>(object.dlfo_map_end);
  const auto *shared = static_cast<const uintptr_t *>(
      dlsym(module->library, "standin_shared_bounds"));
  *function = Handles<Function>::add({module->context,
                                      name,
                                      reinterpret_cast<void (*)(void *)>(entry),
                                      getMaxThreads(module->source, name),
                                      {begin, end - begin},
                                      {shared[0], shared[1] - shared[0]}});
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  STANDIN_ENTER();
  STANDIN_TRY(Handles<Function>::check(function));
  STANDIN_TRY(resolveOwn(stream));
  STANDIN_TRY(
      require(function->context == stream->context, CUDA_ERROR_INVALID_HANDLE));
  STANDIN_TRY(require(gridX && gridY && gridZ && blockX && blockY && blockZ));
  STANDIN_TRY(require(gridX <= maxBlocks && gridY <= maxGridYZ &&
                      gridZ <= maxGridYZ && blockX <= function->maxThreads &&
                      sharedBytes <= maxSharedBytes));
  STANDIN_TRY(require(parameters && parameters[0] && !extra));
  STANDIN_TRY(require(gridY == 1 && gridZ == 1 && blockY == 1 && blockZ == 1,
                      CUDA_ERROR_NOT_SUPPORTED));
  Launch launch{function, gridX, blockX, nullptr};
  std::memcpy(&launch.argument, parameters[0], sizeof launch.argument);
  STANDIN_TRY(submit(*stream, [launch] { return runGrid(launch); }));
  ++counters.launches;
  return CUDA_SUCCESS;
}
