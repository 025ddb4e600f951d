/* Compiles a model of one matrix and runs it:
 *
 *   cc jit.c $(pkg-config --cflags --libs fusec) -o jit && ./jit softmax.mlir
 */
#include <fusec/fusec.h>

#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL\n", argv[0]);
    return 2;
  }
  float values[2][3] = {{1, 2, 3}, {5, 5, 5}};
  int64_t shape[] = {2, 3};
  DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};

  fusec_program *program = NULL;
  DLManagedTensor *output = NULL;
  if (fusec_compile_file(argv[1], NULL, &program) != FUSEC_OK ||
      fusec_run(program, &input, 1, &output, 1) != FUSEC_OK) {
    fprintf(stderr, "%s\n", fusec_last_error());
    return 1;
  }
  const float *y = output->dl_tensor.data;
  printf("%.4f %.4f %.4f\n%.4f %.4f %.4f\n", y[0], y[1], y[2], y[3], y[4], y[5]);
  output->deleter(output);
  fusec_destroy(program);
  return 0;
}
