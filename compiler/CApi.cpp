#include "fusestep/compiler.h"

#include "compiler/Bundle/Bundle.h"
#include "compiler/Check/Check.h"
#include "compiler/Driver/Emit.h"
#include "compiler/Jit/Jit.h"
#include "compiler/Target/CUDA/Nvrtc.h"
#include "fusestep/bundle.h"
#include "fusestep/float_modes.hpp"
#include "fusestep/vocabulary.h"

#include <sys/mman.h>

using namespace llvm;
using namespace fusestep;

namespace {

fusestep_status report(fusestep_status status, Error error) {
  visitErrors(error, [&](const ErrorInfoBase &info) {
    if (info.isA<cuda::NvrtcError>())
      status = static_cast<const cuda::NvrtcError &>(info).status;
  });
  return fusestep_fail(status, toString(std::move(error)).c_str());
}

/// LLVM cannot survive a failed allocation: it aborts, uses the null pointer,
/// or unwinds without releasing its locks. So it starts only if the system
/// would grant well over what a compilation takes, with NVRTC still to be
/// loaded.
bool hasHeadroom() {
  constexpr size_t bytes = size_t{256} << 20;
  void *room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

/// Every call into the compiler goes through this.
fusestep_status enter(bool hasArguments,
                      function_ref<fusestep_status()> action) {
  if (!hasArguments)
    return fusestep_fail(FUSESTEP_INVALID, "a required argument is NULL");
  if (!hasHeadroom())
    return fusestep_fail(FUSESTEP_OUT_OF_MEMORY,
                         "out of memory: the compiler needs 256 MiB of free "
                         "address space");
  const DefaultFloatModes modes;
  return action();
}

fusestep_status
withSpec(StringRef rule,
         function_ref<fusestep_status(std::unique_ptr<Spec>)> action) {
  Expected<std::unique_ptr<Spec>> spec =
      isBundle(rule)
          ? createStringError("'" + rule + "' is a bundle; expected a spec")
          : Spec::load(rule);
  return spec ? action(std::move(*spec))
              : report(FUSESTEP_BAD_SPEC, spec.takeError());
}

SmallVector<StringRef> toList(const char *const *strings) {
  SmallVector<StringRef> list;
  for (; strings && *strings; ++strings)
    list.emplace_back(*strings);
  return list;
}

fusestep_status deliver(Expected<std::string> output, fusestep_writer write,
                        void *context) {
  if (!output)
    return report(FUSESTEP_INVALID, output.takeError());
  write(context, output->data(), output->size());
  return FUSESTEP_OK;
}

fusestep_status specialize(void *spec, const char *const *settings,
                           fusestep_program *program) {
  return enter(true, [&] {
    if (Error error = getProgram(*static_cast<Spec *>(spec), toList(settings))
                          .moveInto(*program))
      return report(FUSESTEP_BAD_SPEC, std::move(error));
    return FUSESTEP_OK;
  });
}

void destroy(void *spec) { delete static_cast<Spec *>(spec); }

fusestep_status createRule(std::unique_ptr<Spec> spec, fusestep_rule **rule) {
  const std::string signature = spec->getSignature();
  const fusestep_provider provider = {FUSESTEP_ABI_VERSION, signature.c_str(),
                                      spec.release(), specialize, destroy};
  return fusestep_rule_create(&provider, rule);
}

} // namespace

fusestep_status fusestep_rule_load(const char *name_or_path,
                                   fusestep_rule **rule) {
  if (name_or_path && isBundle(name_or_path))
    return fusestep_bundle_open(name_or_path, rule);
  return enter(name_or_path && rule, [&] {
    return withSpec(name_or_path, [&](std::unique_ptr<Spec> spec) {
      return createRule(std::move(spec), rule);
    });
  });
}

fusestep_status fusestep_compile(const char *name_or_path,
                                 const char *const *settings,
                                 fusestep_writer write, void *context) {
  const auto compile = [&](std::unique_ptr<Spec> spec) {
    const SmallVector<StringRef> list = toList(settings);
    return deliver(is_contained(list, "emit=bundle") ? makeBundle(*spec, list)
                                                     : emit(*spec, list),
                   write, context);
  };
  return enter(name_or_path && write,
               [&] { return withSpec(name_or_path, compile); });
}

fusestep_status fusestep_check(const char *name_or_path,
                               const char *const *settings,
                               fusestep_writer write, void *context) {
  const auto check = [&](std::unique_ptr<Spec> spec) {
    mlir::Operation *module = spec->getModule();
    fusestep_rule *rule = nullptr;
    if (const fusestep_status status = createRule(std::move(spec), &rule))
      return status;
    return checker::run(rule, module, settings, write, context);
  };
  return enter(name_or_path && write,
               [&] { return withSpec(name_or_path, check); });
}

fusestep_status fusestep_list_functions(fusestep_writer write, void *context) {
  return enter(write != nullptr,
               [&] { return deliver(listFunctions(), write, context); });
}

fusestep_status fusestep_list_rules(fusestep_writer write, void *context) {
  return enter(write != nullptr,
               [&] { return deliver(listRules(), write, context); });
}
