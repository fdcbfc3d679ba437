/* Calls a plan's kernels with no runtime, for any CPU that has a C library.
 *
 * Standard input holds the number of buffers and then any number of steps. A
 * step is the count of elements and, for each buffer, a size and that many
 * bytes; a size of zero keeps the buffer as it is. Numbers are int64_t. After
 * each step, all buffers go to standard output. */

#include "fusestep/abi.h"

#include <stdio.h>
#include <stdlib.h>

/* The linker points these at the kernels of the two phases. */
int32_t scalar(void *const *buffers, int64_t count);
int32_t sweep(void *const *buffers, int64_t count);

enum { MAX_BUFFERS = 32 };

static void require(int condition, const char *message) {
  if (!condition) {
    fputs(message, stderr);
    exit(1);
  }
}

static int readNumber(int64_t *number) {
  return fread(number, sizeof *number, 1, stdin) == 1;
}

static void readBuffer(void **buffer, size_t *size) {
  int64_t bytes = 0;
  require(readNumber(&bytes), "expected a size\n");
  if (bytes == 0)
    return;
  free(*buffer);
  *size = (size_t)bytes;
  *buffer = malloc(*size);
  require(*buffer && fread(*buffer, *size, 1, stdin) == 1,
          "cannot read a buffer\n");
}

int main(void) {
  const fusestep_kernel phases[] = {scalar, sweep};
  static void *buffers[MAX_BUFFERS];
  static size_t sizes[MAX_BUFFERS];
  int64_t used = 0;
  require(readNumber(&used) && used < MAX_BUFFERS,
          "expected the number of buffers\n");
  for (int64_t count = 0; readNumber(&count);) {
    for (int64_t i = 0; i < used; ++i)
      readBuffer(&buffers[i], &sizes[i]);
    fusestep_place place = {0, 1, count};
    buffers[used] = &place;
    require(phases[0](buffers, 1) == 0 && phases[1](buffers, count) == 0,
            "a requirement does not hold\n");
    for (int64_t i = 0; i < used; ++i)
      require(fwrite(buffers[i], sizes[i], 1, stdout) == 1, "cannot write\n");
  }
  return 0;
}
