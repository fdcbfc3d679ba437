// The C API: checks pointers, and turns exceptions into statuses.

#include "fusestep/bundle.h"
#include "runtime/bundle/Bundle.h"
#include "runtime/core/Dlpack.h"
#include "runtime/core/Files.h"
#include "runtime/core/Guard.h"
#include "runtime/core/SavedState.h"
#include "runtime/cuda/Nvrtc.h"

using namespace fusestep::runtime;

struct fusestep_rule {
  std::shared_ptr<const Rule> rule;
};

struct fusestep_optimizer : Optimizer {
  using Optimizer::Optimizer;
};

namespace {

thread_local std::string lastMessage;
thread_local const char *lastError = "";

void deliver(size_t *destination, size_t value) {
  if (destination)
    *destination = value;
}

} // namespace

const char *fusestep_last_error() { return lastError; }

fusestep_status fusestep_fail(fusestep_status status, const char *message) {
  try {
    lastError = lastMessage.assign(message).c_str();
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
  }
  return status;
}

fusestep_status fusestep_rule_create(const fusestep_provider *provider,
                                     fusestep_rule **rule) {
  return guard({provider}, [&] {
    Rule::Owner self(provider->self, provider->destroy);
    if (!rule)
      refuse("a required argument is NULL");
    auto made = std::make_shared<Rule>(*provider, std::move(self));
    *rule = new fusestep_rule{std::move(made)};
  });
}

fusestep_status fusestep_bundle_open(const char *path, fusestep_rule **rule) {
  return guard({path, rule}, [&] {
    *rule = new fusestep_rule{bundle::open(MappedFile(path).getBytes(),
                                           concat("the bundle '", path, "'"))};
  });
}

fusestep_status fusestep_bundle_open_memory(const void *data, size_t size,
                                            fusestep_rule **rule) {
  return guard({data, rule}, [&] {
    *rule = new fusestep_rule{bundle::open(
        {static_cast<const std::byte *>(data), size}, "the bundle")};
  });
}

fusestep_status fusestep_from_dlpack(const DLTensor *source,
                                     fusestep_tensor *tensor) {
  return guard({source, tensor}, [&] { *tensor = fromDlpack(*source); });
}

const char *fusestep_rule_signature(const fusestep_rule *rule) {
  return rule->rule->signature.c_str();
}

void fusestep_clear_state(void *memory, size_t bytes) {
  cpu::clear(memory, bytes);
}

fusestep_status fusestep_paged_allocate(fusestep_device device, size_t bytes,
                                        void **memory, void **owner) {
  return guard({memory, owner}, [&] {
    const Memory pages = device.kind == FUSESTEP_CUDA
                             ? cuda::Gpu::get(device.index)
                                   .allocate(cuda::Gpu::Kind::Managed, bytes)
                             : cpu::mapZeros(bytes);
    *owner = new Memory(pages);
    *memory = pages.get();
  });
}

void fusestep_paged_free(void *owner) { delete static_cast<Memory *>(owner); }

fusestep_status fusestep_nvrtc_compile(const char *source, const char *arch,
                                       fusestep_nvrtc_output output,
                                       const char **data, size_t *size) {
  thread_local std::string result;
  return guard({source, arch, data, size}, [&] {
    result = output == FUSESTEP_NVRTC_IDENTITY
                 ? cuda::getNvrtcIdentity()
                 : cuda::compileWithNvrtc(source, arch, output);
    *data = result.data();
    *size = result.size();
  });
}

void fusestep_rule_release(fusestep_rule *rule) { delete rule; }

fusestep_status fusestep_optimizer_create(const fusestep_rule *rule,
                                          fusestep_optimizer **optimizer) {
  return guard({rule, optimizer},
               [&] { *optimizer = new fusestep_optimizer(rule->rule); });
}

void fusestep_optimizer_destroy(fusestep_optimizer *optimizer) {
  delete optimizer;
}

fusestep_status fusestep_add_group(fusestep_optimizer *optimizer,
                                   size_t *group) {
  return guard({optimizer}, [&] { deliver(group, optimizer->addGroup()); });
}

fusestep_status fusestep_set_hyper(fusestep_optimizer *optimizer, size_t group,
                                   const char *name, const double *values,
                                   size_t count) {
  return guard({optimizer, name, values}, [&] {
    optimizer->getGroup(group).setHyper(name, {values, count});
  });
}

fusestep_status fusestep_bind_hyper(fusestep_optimizer *optimizer, size_t group,
                                    const char *name,
                                    const fusestep_tensor *value) {
  return guard({optimizer, name, value}, [&] {
    optimizer->getGroup(group).bindHyper(name, importTensor(*value));
  });
}

fusestep_status fusestep_set_option(fusestep_optimizer *optimizer, size_t group,
                                    const char *name, int64_t value) {
  return guard({optimizer, name},
               [&] { optimizer->getGroup(group).setOption(name, value); });
}

fusestep_status fusestep_set_state_format(fusestep_optimizer *optimizer,
                                          size_t group, const char *state,
                                          const char *format) {
  return guard({optimizer, format},
               [&] { optimizer->getGroup(group).setFormat(state, format); });
}

fusestep_status fusestep_add_param(fusestep_optimizer *optimizer, size_t group,
                                   const char *name,
                                   const fusestep_tensor *weight,
                                   size_t *param) {
  return guard({optimizer}, [&] {
    deliver(param, optimizer->addParam(group, name, weight));
  });
}

fusestep_status fusestep_bind(fusestep_optimizer *optimizer, size_t param,
                              const char *buffer,
                              const fusestep_tensor *tensor) {
  return guard({optimizer, buffer},
               [&] { optimizer->bind(param, buffer, tensor); });
}

fusestep_status fusestep_state_layout(fusestep_optimizer *optimizer,
                                      size_t param,
                                      const fusestep_state **states,
                                      size_t *count) {
  return guard({optimizer, static_cast<const void *>(states), count}, [&] {
    const std::span<const fusestep_state> list =
        optimizer->describeState(param);
    *states = list.data();
    *count = list.size();
  });
}

fusestep_status fusestep_group_state_layout(fusestep_optimizer *optimizer,
                                            size_t group,
                                            const fusestep_state **states,
                                            size_t *count) {
  return guard({optimizer, static_cast<const void *>(states), count}, [&] {
    const std::span<const fusestep_state> list =
        optimizer->findCommons(group).state.describe();
    *states = list.data();
    *count = list.size();
  });
}

fusestep_status fusestep_bind_group(fusestep_optimizer *optimizer, size_t group,
                                    const char *name,
                                    const fusestep_tensor *tensor) {
  return guard({optimizer, name},
               [&] { optimizer->bindGroup(group, name, tensor); });
}

fusestep_status fusestep_set_shard(fusestep_optimizer *optimizer, size_t param,
                                   const fusestep_shard *shard) {
  return guard({optimizer}, [&] { optimizer->setShard(param, shard); });
}

fusestep_status fusestep_whole_state(fusestep_optimizer *optimizer,
                                     size_t param, size_t state,
                                     fusestep_tensor *whole, uint32_t *cuts) {
  return guard({optimizer, whole, cuts}, [&] {
    const States::Need &need = optimizer->getNeed(param, state);
    *whole = need.layout.describe();
    whole->shape = need.spread.whole.data();
    *cuts = need.spread.cuts;
  });
}

fusestep_status
fusestep_lend_collectives(fusestep_optimizer *optimizer,
                          const fusestep_collectives *collectives) {
  return guard({optimizer, collectives},
               [&] { optimizer->collectives = *collectives; });
}

fusestep_status fusestep_prepare(fusestep_optimizer *optimizer) {
  return guard({optimizer}, [&] { optimizer->prepare(); });
}

fusestep_status fusestep_step(fusestep_optimizer *optimizer) {
  return guard({optimizer}, [&] { optimizer->step(); });
}

fusestep_status fusestep_step_param(fusestep_optimizer *optimizer,
                                    size_t param) {
  return guard({optimizer}, [&] { optimizer->stepParam(param); });
}

fusestep_status fusestep_set_loss_scale(fusestep_optimizer *optimizer,
                                        const fusestep_tensor *scale,
                                        const fusestep_tensor *overflow) {
  return guard({optimizer}, [&] { optimizer->setLossScale(scale, overflow); });
}

fusestep_status fusestep_set_stream(fusestep_optimizer *optimizer, int32_t gpu,
                                    void *stream) {
  return guard({optimizer}, [&] {
    optimizer->getGpu(gpu).stream = static_cast<cuda::Stream>(stream);
  });
}

fusestep_status fusestep_set_threads(fusestep_optimizer *optimizer,
                                     int32_t threads,
                                     fusestep_parallel parallel,
                                     void *context) {
  return guard({optimizer}, [&] {
    optimizer->backend.setThreads(threads, parallel, context);
  });
}

fusestep_status fusestep_save(fusestep_optimizer *optimizer, const char *path) {
  return guard({optimizer, path}, [&] { saveState(*optimizer, path); });
}

fusestep_status fusestep_restore(fusestep_optimizer *optimizer,
                                 const char *path) {
  return guard({optimizer, path}, [&] { restoreState(*optimizer, path); });
}
