#include "fusestep/compiler.h"

#include "compiler/Bundle/Bundle.h"
#include "compiler/Check/Check.h"
#include "compiler/Driver/Emit.h"
#include "compiler/Jit/Jit.h"
#include "compiler/Target/CUDA/Nvrtc.h"
#include "fusestep/bundle.h"
#include "fusestep/float_modes.hpp"
#include "fusestep/vocabulary.h"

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

fusestep_status reportNull() {
  return fusestep_fail(FUSESTEP_INVALID, "a required argument is NULL");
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
  const DefaultFloatModes modes;
  if (Error error = getProgram(*static_cast<Spec *>(spec), toList(settings))
                        .moveInto(*program))
    return report(FUSESTEP_BAD_SPEC, std::move(error));
  return FUSESTEP_OK;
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
  if (!name_or_path || !rule)
    return reportNull();
  if (isBundle(name_or_path))
    return fusestep_bundle_open(name_or_path, rule);
  const DefaultFloatModes modes;
  Expected<std::unique_ptr<Spec>> spec = Spec::load(name_or_path);
  if (!spec)
    return report(FUSESTEP_BAD_SPEC, spec.takeError());
  return createRule(std::move(*spec), rule);
}

fusestep_status fusestep_compile(const char *name_or_path,
                                 const char *const *settings,
                                 fusestep_writer write, void *context) {
  if (!name_or_path || !write)
    return reportNull();
  if (isBundle(name_or_path))
    return report(FUSESTEP_BAD_SPEC,
                  createStringError("'" + Twine(name_or_path) +
                                    "' is a bundle; expected a spec"));
  const DefaultFloatModes modes;
  Expected<std::unique_ptr<Spec>> spec = Spec::load(name_or_path);
  if (!spec)
    return report(FUSESTEP_BAD_SPEC, spec.takeError());
  const SmallVector<StringRef> list = toList(settings);
  return deliver(is_contained(list, "emit=bundle") ? makeBundle(**spec, list)
                                                   : emit(**spec, list),
                 write, context);
}

fusestep_status fusestep_check(const char *name_or_path,
                               const char *const *settings,
                               fusestep_writer write, void *context) {
  if (!name_or_path || !write)
    return reportNull();
  const DefaultFloatModes modes;
  Expected<std::unique_ptr<Spec>> spec = Spec::load(name_or_path);
  if (!spec)
    return report(FUSESTEP_BAD_SPEC, spec.takeError());
  mlir::Operation *module = (*spec)->getModule();
  fusestep_rule *rule = nullptr;
  if (const fusestep_status status = createRule(std::move(*spec), &rule))
    return status;
  return checker::run(rule, module, settings, write, context);
}

fusestep_status fusestep_list_functions(fusestep_writer write, void *context) {
  return write ? deliver(listFunctions(), write, context) : reportNull();
}

fusestep_status fusestep_list_rules(fusestep_writer write, void *context) {
  return write ? deliver(listRules(), write, context) : reportNull();
}
