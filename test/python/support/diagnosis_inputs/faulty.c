/* Preloaded into the command, this plants a fault through a hook. FAULT in the environment is:
 *   fusion  A kernel that holds a tanh and a reduce is wrong.
 *   flaky   Every other launch flips a bit.
 */
#include <fusec/fusec.h>

#include <stdlib.h>
#include <string.h>

static int holds(const fusec_launch *launch, const char *op) {
  for (size_t i = 0; i < launch->op_count; ++i)
    if (strcmp(launch->ops[i], op) == 0)
      return 1;
  return 0;
}

static fusec_status spoil(void *fault, const fusec_launch *launch) {
  static _Atomic unsigned launches;
  fusec_status status = fusec_run_launch(launch);
  if (strcmp(fault, "flaky") == 0)
    *(unsigned char *)launch->outputs[0].data ^= launches++ % 2;
  else if (holds(launch, "tanh") && holds(launch, "reduce"))
    *(float *)launch->outputs[0].data += 1;
  return status;
}

__attribute__((constructor)) static void plant(void) { fusec_push_hook(spoil, getenv("FAULT")); }
