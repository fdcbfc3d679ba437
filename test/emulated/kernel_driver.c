/* Calls a plan's kernels with no runtime, for any CPU that has a C library.
 *
 * Standard input holds the number of buffers and then any number of commands,
 * all as int64_t:
 *
 *   SET buffer size, and that many bytes
 *   CALL phase count first rows columns, and an offset in bytes for each buffer
 *   SHOW buffer, which goes to standard output */

#include "fusestep/abi.h"

#include <stdio.h>
#include <stdlib.h>

/* The linker points these at the kernels. */
typedef int32_t Kernel(void *const *buffers, int64_t count);
Kernel phase0, phase1, phase2, phase3, phase4, phase5, phase6, phase7, phase8,
    phase9, phase10, phase11, phase12, phase13, phase14, phase15;

enum { SET, CALL, SHOW };
/* qemu faults on the lanes of a masked load that are off, so they get room. */
enum { MAX_BUFFERS = 64, SLACK = 256 };

static char *buffers[MAX_BUFFERS];
static size_t sizes[MAX_BUFFERS];

static void require(int condition, const char *message) {
  if (!condition) {
    fputs(message, stderr);
    exit(1);
  }
}

static int64_t readBelow(int64_t limit) {
  int64_t number = 0;
  require(fread(&number, sizeof number, 1, stdin) == 1 && number >= 0 &&
              number < limit,
          "expected a number\n");
  return number;
}

static void set(int64_t index) {
  free(buffers[index]);
  sizes[index] = (size_t)readBelow(INT32_MAX);
  buffers[index] = calloc(sizes[index] + SLACK, 1);
  require(buffers[index] && fread(buffers[index], sizes[index], 1, stdin) == 1,
          "cannot read a buffer\n");
}

static void call(int64_t used) {
  Kernel *const phases[] = {phase0,  phase1,  phase2,  phase3, phase4,  phase5,
                            phase6,  phase7,  phase8,  phase9, phase10, phase11,
                            phase12, phase13, phase14, phase15};
  Kernel *const phase = phases[readBelow(sizeof phases / sizeof *phases)];
  const int64_t count = readBelow(INT32_MAX);
  fusestep_place place;
  place.first = readBelow(INT32_MAX);
  place.rows = readBelow(INT32_MAX);
  place.columns = readBelow(INT32_MAX);
  void *addresses[MAX_BUFFERS];
  for (int64_t i = 0; i < used; ++i)
    addresses[i] = buffers[i] + readBelow(INT32_MAX);
  addresses[used] = &place;
  require(phase(addresses, count) == 0, "a requirement does not hold\n");
}

static void show(int64_t index) {
  require(fwrite(buffers[index], sizes[index], 1, stdout) == 1,
          "cannot write\n");
}

int main(void) {
  const int64_t used = readBelow(MAX_BUFFERS);
  for (int64_t command = 0; fread(&command, sizeof command, 1, stdin) == 1;) {
    if (command == SET)
      set(readBelow(used));
    else if (command == CALL)
      call(used);
    else
      show(readBelow(used));
  }
  return 0;
}
