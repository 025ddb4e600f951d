/* Runs the artifact that it is given. Standard input has each input's sizes, as 64-bit integers,
 * and then its elements; standard output gets each output's elements. */
#include <fusec/runtime.h>

#include <stdio.h>
#include <stdlib.h>

static size_t bytesOf(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis)
    bytes *= tensor->shape[axis];
  return bytes;
}

static void *readBytes(size_t count) {
  void *bytes = malloc(count + 1);
  if (fread(bytes, 1, count, stdin) != count)
    exit(2);
  return bytes;
}

static void check(fusec_status status) {
  if (status == FUSEC_OK)
    return;
  fprintf(stderr, "%s\n", fusec_last_error());
  exit(1);
}

int main(int argc, char **argv) {
  fusec_program *program = NULL;
  check(fusec_load_file(argv[argc - 1], NULL, &program));
  size_t inputCount = fusec_input_count(program);
  size_t outputCount = fusec_output_count(program);
  DLTensor inputs[inputCount + 1];
  for (size_t i = 0; i < inputCount; ++i) {
    const fusec_port *port = fusec_input(program, i);
    int64_t *shape = readBytes(port->ndim * sizeof(int64_t));
    inputs[i] = (DLTensor){NULL, {kDLCPU, 0}, port->ndim, port->dtype, shape, NULL, 0};
    inputs[i].data = readBytes(bytesOf(&inputs[i]));
  }
  DLManagedTensor *outputs[outputCount];
  check(fusec_run(program, inputs, inputCount, outputs, outputCount));
  for (size_t i = 0; i < outputCount; ++i)
    fwrite(outputs[i]->dl_tensor.data, 1, bytesOf(&outputs[i]->dl_tensor), stdout);
  return 0;
}
