/* A user's program around an artifact that an earlier fusec wrote, with the header of that day. */
#include "stored.inc"

#include <stdio.h>

int main(void) {
  float values[2][4] = {{1, 0, 0, 0}, {1, 2, 3, 4}};
  int64_t shape[] = {2, 4};
  DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  fusec_option options[] = {{"threads", "1"}, {NULL, NULL}};
  stored_program *program = NULL;
  DLManagedTensor *outputs[2];
  if (stored_load(options, &program) != FUSEC_OK ||
      stored_run(program, &input, 1, outputs, 2) != FUSEC_OK) {
    fprintf(stderr, "%s\n", stored_last_error());
    return 1;
  }
  for (size_t i = 0; i < stored_output_count(program); ++i) {
    const fusec_port *port = stored_output(program, i);
    const DLTensor *tensor = &outputs[i]->dl_tensor;
    printf("%s[%s] %d: %g\n", port->name, port->size_names[0], port->updated_input,
           ((const float *)tensor->data)[tensor->strides[0]]);
    outputs[i]->deleter(outputs[i]);
  }
  shape[0] = 1001;
  printf("%d\n", stored_run(program, &input, 1, outputs, 2) == FUSEC_BAD_INPUT);
  stored_destroy(program);
  return 0;
}
