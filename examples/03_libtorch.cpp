// Fits a linear model with LibTorch's autograd. Its tensors reach the optimizer
// through DLPack, and the rule is the bundle of 01_plain_c.c.

// This comes first, so that fusestep uses torch's dlpack.h.
#include <ATen/DLConvertor.h>

#include "adamw8bit.h"
#include "fusestep/dlpack.hpp"

#include <cstdio>

namespace {

fusestep::Tensor view(const at::Tensor &tensor) {
  DLManagedTensor *managed = at::toDLPack(tensor);
  const std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor *)> owner(
      managed, managed->deleter);
  return fusestep::fromDlpack(managed->dl_tensor);
}

} // namespace

int main() try {
  const at::Tensor truth = at::randn({64, 128});
  const at::Tensor weight = at::zeros({64, 128}).requires_grad_();

  fusestep_rule *rule = nullptr;
  fusestep::check(adamw8bit_open(&rule));
  fusestep::Optimizer optimizer{fusestep::Rule(rule)};
  const size_t group = optimizer.addGroup();
  optimizer.setHyper(group, "lr", 0.05);
  optimizer.setStateFormat(group, "dynamic8");
  const size_t param = optimizer.addParam(group, view(weight));

  double first = 0;
  double last = 0;
  for (int step = 1; step <= 400; ++step) {
    const at::Tensor inputs = at::randn({32, 64});
    const at::Tensor loss = inputs.mm(weight.sub(truth)).square().mean();
    weight.mutable_grad().reset();
    loss.backward();
    // Each backward pass makes a new gradient.
    optimizer.bind(param, "grad", view(weight.grad()));
    optimizer.step();

    last = loss.item<double>();
    first = step == 1 ? last : first;
    if (step % 100 == 0)
      std::printf("step %d  loss %.5f\n", step, last);
  }
  return last < first / 100 ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
