/* The C headers are C99, and enough to take a step. */

#include "fusestep/abi.h"
#include "fusestep/compiler.h"
#include "fusestep/runtime.h"

#include <stdio.h>

int main(void) {
  float weight[] = {1, 2};
  float grad[] = {4, -4};
  const int64_t length = 2;
  const fusestep_tensor weights = {weight,  FUSESTEP_F32, 1,
                                   &length, NULL,         {FUSESTEP_CPU, 0}};
  const fusestep_tensor grads = {grad,    FUSESTEP_F32, 1,
                                 &length, NULL,         {FUSESTEP_CPU, 0}};
  const double lr = 0.5;
  fusestep_rule *rule = NULL;
  fusestep_optimizer *optimizer = NULL;

  const int failed = fusestep_rule_load("sgd", &rule) ||
                     fusestep_optimizer_create(rule, &optimizer) ||
                     fusestep_add_group(optimizer, NULL) ||
                     fusestep_set_hyper(optimizer, 0, "lr", &lr, 1) ||
                     fusestep_add_param(optimizer, 0, NULL, NULL, NULL) ||
                     fusestep_bind(optimizer, 0, "param", &weights) ||
                     fusestep_bind(optimizer, 0, "grad", &grads) ||
                     fusestep_step(optimizer);
  fusestep_optimizer_destroy(optimizer);
  fusestep_rule_release(rule);
  if (failed) {
    puts(fusestep_last_error());
    return 1;
  }
  printf("weights: %g, %g\n", weight[0], weight[1]);
  return weight[0] == -1 && weight[1] == 4 ? 0 : 1;
}
