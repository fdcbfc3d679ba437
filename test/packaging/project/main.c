/* Prints a weight of 1 after one step with a gradient of 1. The rule is linked
 * in, or else it is the file own.bundle. */

#include "fusestep/bundle.h"

#if __has_include("own.h")
#include "own.h"
#else
#define own_open(rule) fusestep_bundle_open("own.bundle", rule)
#endif

#include <stdio.h>

int main(void) {
  float weight = 1;
  float grad = 1;
  const fusestep_tensor weights = {.data = &weight};
  const fusestep_tensor grads = {.data = &grad};
  fusestep_rule *rule = NULL;
  fusestep_optimizer *optimizer = NULL;
  if (own_open(&rule) || fusestep_optimizer_create(rule, &optimizer) ||
      fusestep_add_group(optimizer, NULL) ||
      fusestep_add_param(optimizer, 0, NULL, &weights, NULL) ||
      fusestep_bind(optimizer, 0, "grad", &grads) || fusestep_step(optimizer)) {
    puts(fusestep_last_error());
    return 1;
  }
  printf("%g\n", weight);
  return 0;
}
