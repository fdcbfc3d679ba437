/* Fits a linear model from C, with 8-bit AdamW that was compiled ahead of time.
 * The program links only the runtime. CMakeLists.txt makes adamw8bit.h. */

#include "adamw8bit.h"

#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 64, OUTPUTS = 128, BATCH = 16, STEPS = 400 };

static float truth[OUTPUTS][INPUTS];
static float weight[OUTPUTS][INPUTS];
static float grad[OUTPUTS][INPUTS];

static void check(fusestep_status status) {
  if (status != FUSESTEP_OK) {
    fprintf(stderr, "%s\n", fusestep_last_error());
    exit(EXIT_FAILURE);
  }
}

/* From -1 to 1. */
static float draw(void) {
  static uint32_t state = 1;
  state = (state * 1664525) + 1013904223;
  return ((float)(state >> 8) / (1 << 23)) - 1;
}

/* Fills `grad` from a new batch, and returns the mean squared error. */
static float backpropagate(void) {
  float inputs[BATCH][INPUTS];
  for (int sample = 0; sample < BATCH; ++sample)
    for (int in = 0; in < INPUTS; ++in)
      inputs[sample][in] = draw();

  float loss = 0;
  for (int out = 0; out < OUTPUTS; ++out) {
    for (int in = 0; in < INPUTS; ++in)
      grad[out][in] = 0;
    for (int sample = 0; sample < BATCH; ++sample) {
      float error = 0;
      for (int in = 0; in < INPUTS; ++in)
        error += (weight[out][in] - truth[out][in]) * inputs[sample][in];
      for (int in = 0; in < INPUTS; ++in)
        grad[out][in] += 2 * error * inputs[sample][in] / (BATCH * OUTPUTS);
      loss += error * error / (BATCH * OUTPUTS);
    }
  }
  return loss;
}

int main(void) {
  for (int out = 0; out < OUTPUTS; ++out)
    for (int in = 0; in < INPUTS; ++in)
      truth[out][in] = draw();

  fusestep_rule *rule = NULL;
  fusestep_optimizer *optimizer = NULL;
  check(adamw8bit_open(&rule));
  check(fusestep_optimizer_create(rule, &optimizer));
  fusestep_rule_release(rule);

  size_t group = 0;
  const double lr = 0.02;
  check(fusestep_add_group(optimizer, &group));
  check(fusestep_set_hyper(optimizer, group, "lr", &lr, 1));
  check(fusestep_set_state_format(optimizer, group, NULL, "dynamic8"));

  size_t param = 0;
  const int64_t shape[] = {OUTPUTS, INPUTS};
  fusestep_tensor tensor = {
      .data = weight, .dtype = FUSESTEP_F32, .rank = 2, .shape = shape};
  check(fusestep_add_param(optimizer, group, "weight", &tensor, &param));
  tensor.data = grad;
  check(fusestep_bind(optimizer, param, "grad", &tensor));

  const float first = backpropagate();
  float loss = first;
  for (int step = 1; step <= STEPS; ++step) {
    check(fusestep_step(optimizer));
    loss = backpropagate();
    if (step % 100 == 0)
      printf("step %d  loss %.5f\n", step, loss);
  }
  fusestep_optimizer_destroy(optimizer);
  return loss < first / 1000 ? EXIT_SUCCESS : EXIT_FAILURE;
}
