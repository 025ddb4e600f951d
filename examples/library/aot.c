/* Runs a model that was compiled ahead of time:
 *
 *   fusec compile softmax.mlir --emit=object -o softmax.o
 *   cc aot.c softmax.o $(pkg-config --cflags --libs fusec-runtime) -o aot && ./aot
 */
#include "softmax.h"

#include <stdio.h>

int main(void) {
  float values[2][3] = {{1, 2, 3}, {5, 5, 5}};
  int64_t shape[] = {2, 3};
  DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};

  softmax_program *program = NULL;
  DLManagedTensor *output = NULL;
  if (softmax_load(NULL, &program) != FUSEC_OK ||
      softmax_run(program, &input, 1, &output, 1) != FUSEC_OK) {
    fprintf(stderr, "%s\n", softmax_last_error());
    return 1;
  }
  const float *y = output->dl_tensor.data;
  printf("%.4f %.4f %.4f\n%.4f %.4f %.4f\n", y[0], y[1], y[2], y[3], y[4], y[5]);
  output->deleter(output);
  softmax_destroy(program);
  return 0;
}
