/* peak MODEL [KEY VALUE]...: runs the model once on random inputs, and prints the most bytes that
 * it held of the host's allocator. The first pair is an option of the program, the rest of the
 * inputs.
 */
#include <fusec/fusec.h>

#include <stdio.h>
#include <stdlib.h>

enum { MostPorts = 16 };

static size_t held;
static size_t peak;

static void *allocate(void *context, size_t bytes) {
  (void)context;
  held += bytes;
  peak = held > peak ? held : peak;
  return malloc(bytes);
}

static void deallocate(void *context, void *memory, size_t bytes) {
  (void)context;
  held -= bytes;
  free(memory);
}

static void check(fusec_status status) {
  if (status != FUSEC_OK) {
    fprintf(stderr, "%s\n", fusec_last_error());
    exit(1);
  }
}

int main(int argc, char **argv) {
  fusec_option options[] = {{argv[2], argv[3]}, {NULL, NULL}};
  fusec_option sizes[MostPorts] = {{NULL, NULL}};
  for (int i = 4; i + 1 < argc; i += 2)
    sizes[i / 2 - 2] = (fusec_option){argv[i], argv[i + 1]};

  fusec_program *program = NULL;
  DLManagedTensor *made[MostPorts] = {NULL};
  DLManagedTensor *outputs[MostPorts];
  DLTensor inputs[MostPorts];
  check(fusec_compile_file(argv[1], options, &program));
  size_t count = fusec_input_count(program);
  check(fusec_fill_inputs(program, sizes, made, count, NULL));
  for (size_t i = 0; i < count; ++i)
    inputs[i] = made[i]->dl_tensor;
  check(fusec_set_allocator(program, allocate, deallocate, NULL));
  check(fusec_run(program, inputs, count, outputs, fusec_output_count(program)));
  printf("%zu\n", peak);
  return 0;
}
