/* Prints the sentence embedding of some token ids, from all-MiniLM-L6-v2 as a shared library:
 *
 *   fusec compile model.onnx --emit=shared -o minilm.so
 *   cc examples/artifact/minilm.c -I. ./minilm.so -o embed
 *   ./embed 101 7592 2088 102
 */
#include "minilm.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 512 };

int main(int argc, char **argv) {
  int count = argc - 1;
  if (count < 1 || count > MAX_TOKENS) {
    fprintf(stderr, "usage: %s TOKEN_ID... (at most %d)\n", argv[0], MAX_TOKENS);
    return 2;
  }
  static int64_t ids[MAX_TOKENS], mask[MAX_TOKENS], types[MAX_TOKENS];
  for (int i = 0; i < count; ++i) {
    ids[i] = atoll(argv[i + 1]);
    mask[i] = 1;
  }
  int64_t shape[] = {1, count};
  DLTensor inputs[] = {{ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0},
                       {mask, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0},
                       {types, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0}};

  minilm_program *program = NULL;
  DLManagedTensor *output = NULL;
  if (minilm_load(NULL, &program) != FUSEC_OK ||
      minilm_run(program, inputs, 3, &output, 1) != FUSEC_OK) {
    fprintf(stderr, "%s\n", minilm_last_error());
    return 1;
  }

  const float *states = output->dl_tensor.data;
  int64_t width = output->dl_tensor.shape[2];
  for (int64_t column = 0; column < width; ++column) {
    float sum = 0;
    for (int token = 0; token < count; ++token)
      sum += states[token * width + column];
    printf("%.7g\n", sum / count);
  }
  output->deleter(output);
  minilm_destroy(program);
  return 0;
}
