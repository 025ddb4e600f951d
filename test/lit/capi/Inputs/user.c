#include <fusec/fusec.h>

#include <stdio.h>
#include <string.h>

static const char model[] = "!rows = tensor<?x2xf32, #fuse.sizes<n>>\n"
                            "!sums = tensor<?xf32, #fuse.sizes<n>>\n"
                            "func.func @main(%x: !rows {fuse.name = \"x\"}) -> !sums {\n"
                            "  %s = fuse.reduce sum %x [1] : !rows -> !sums\n"
                            "  return %s : !sums\n"
                            "}\n";

int main(void) {
  float values[] = {1, 2, 3, 4, 5, 6};
  int64_t shape[] = {3, 2};
  DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  fusec_option options[] = {{"threads", "1"}, {NULL, NULL}};
  fusec_program *program = NULL;
  DLManagedTensor *output = NULL;
  if (fusec_compile_memory(model, strlen(model), "sums", options, &program) != FUSEC_OK ||
      fusec_run(program, &input, 1, &output, 1) != FUSEC_OK) {
    fprintf(stderr, "%s\n", fusec_last_error());
    return 1;
  }

  const fusec_port *port = fusec_input(program, 0);
  printf("%s: %d axes, %s by %d\n", port->name, port->ndim, port->size_names[0],
         (int)port->shape[1]);
  const float *sums = output->dl_tensor.data;
  printf("%g %g %g\n", sums[0], sums[1], sums[2]);
  output->deleter(output);

  input.ndim = 1;
  fusec_status status = fusec_run(program, &input, 1, &output, 1);
  printf("status %d: %s\n", (int)status, fusec_last_error());
  fusec_destroy(program);
  return 0;
}
