/* A user's program that uses every function of version 0.1. It must go on working as it is.
 * Usage: program MODEL, in a folder that it may write to.
 */
#include <fusec/graph.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds)                                                                               \
  do {                                                                                             \
    if (!(holds)) {                                                                                \
      fprintf(stderr, "line %d: %s\n", __LINE__, fusec_last_error());                              \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)
#define OK(call) CHECK((call) == FUSEC_OK)

static float values[2][4] = {{1, 0, 0, 0}, {1, 2, 3, 4}};
static int64_t shape[] = {2, 4};
static const DLTensor input = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};

/* Prints the last output's second element, and destroys the program. */
static void finish(const char *label, fusec_program *program) {
  DLManagedTensor *outputs[2];
  size_t count = fusec_output_count(program);
  OK(fusec_run_on_stream(program, NULL, &input, 1, outputs, count));
  printf("%s: %s %g\n", label, fusec_output(program, count - 1)->name,
         ((const float *)outputs[count - 1]->dl_tensor.data)[1]);
  fusec_destroy(program);
  while (count-- > 0)
    outputs[count]->deleter(outputs[count]);
}

static size_t readAll(const char *path, char *bytes, size_t room) {
  FILE *file = fopen(path, "rb");
  CHECK(file);
  size_t size = fread(bytes, 1, room, file);
  CHECK(size < room && fclose(file) == 0);
  return size;
}

static void *allocate(void *count, size_t bytes) {
  ++*(int *)count;
  return malloc(bytes);
}

static void deallocate(void *count, void *memory, size_t bytes) {
  --*(int *)count;
  memset(memory, 0, bytes);
  free(memory);
}

static void inTurn(void *context, unsigned count, void (*work)(void *, unsigned), void *job) {
  (void)context;
  while (count-- > 0)
    work(job, count);
}

static int stopAtOnce(void *context) { return context != NULL; }

static void checkNumbers(void) {
  const int statuses[] = {
      FUSEC_OK,           FUSEC_BAD_ARGUMENT,  FUSEC_BAD_MODEL,      FUSEC_BAD_INPUT,
      FUSEC_WRONG_RESULT, FUSEC_OUT_OF_MEMORY, FUSEC_INTERNAL_ERROR, FUSEC_FILE_ERROR,
      FUSEC_STOPPED,      FUSEC_DEVICE_FAULT};
  for (int i = 0; i < 10; ++i)
    CHECK(statuses[i] == i);
  CHECK(FUSEC_DL_BOOL == 6 && strchr(fusec_version(), '.'));
}

static void useReports(const fusec_program *program) {
  const fusec_option fill[] = {{"dim.n", "3"}, {"seed", "1"}, {"values", "true"}, {NULL, NULL}};
  const fusec_option json[] = {{"json", "true"}, {NULL, NULL}};
  const fusec_option quick[] = {{"seconds", "0"}, {NULL, NULL}};
  const char *kinds[] = {"explain", "fused", "llvm", "asm", "bench", "verify"};
  DLManagedTensor *made = NULL;
  char *text = NULL;
  OK(fusec_fill_inputs(program, fill, &made, 1, NULL));
  CHECK(made->dl_tensor.shape[0] == 3);
  for (int i = 0; i < 6; ++i) {
    OK(fusec_report(program, kinds[i], &made->dl_tensor, 1, quick, &text));
    CHECK(text[0] != '\0');
    fusec_free_text(text);
  }
  made->deleter(made);
  OK(fusec_cache("info", json, &text));
  CHECK(strstr(text, "\"entries\""));
  fusec_free_text(text);
}

static fusec_status countLaunch(void *count, const fusec_launch *launch) {
  ++*(int *)count;
  return fusec_run_launch(launch);
}

static void finishWatched(fusec_program *program) {
  const fusec_corruption_result *result = NULL;
  int launches = 0;
  OK(fusec_push_hook(countLaunch, &launches));
  OK(fusec_start_corruption_check(1));
  finish("graph", program);
  fusec_stop_corruption_check();
  OK(fusec_pop_hook(&launches));
  OK(fusec_get_corruption_result(&result));
  CHECK(launches > 0 && result->checked == 1 && result->corruption_count == 0);
}

/* Running them would take seconds. */
static void refuseToCheckHealth(void) {
  const fusec_option unknown[] = {{"no such key", "1"}, {NULL, NULL}};
  char *text = NULL;
  CHECK(fusec_stress(unknown, &text) == FUSEC_BAD_ARGUMENT);
  CHECK(fusec_doctor(unknown, &text) == FUSEC_BAD_ARGUMENT);
}

static fusec_program *buildGraph(void) {
  const int64_t sizes[] = {-1, 4};
  const char *sizeNames[] = {"n", NULL};
  const char *names[] = {"x", "c", "d", "y"};
  const fusec_option slope[] = {{"alpha", "0.5"}, {NULL, NULL}};
  float three = 3;
  DLTensor constant = {&three, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, NULL, NULL, 0};
  fusec_graph *graph = NULL;
  fusec_program *program = NULL;
  CHECK(fusec_supports_op("Sub"));
  OK(fusec_graph_create("graph", 20, &graph));
  OK(fusec_graph_add_input(graph, "x", input.dtype, 2, sizes, sizeNames));
  OK(fusec_graph_add_constant(graph, "c", &constant));
  OK(fusec_graph_add_node(graph, "Sub", names, 2, names + 2, 1, NULL));
  OK(fusec_graph_add_node(graph, "LeakyRelu", names + 2, 1, names + 3, 1, slope));
  OK(fusec_graph_add_output(graph, "y"));
  OK(fusec_compile_graph(graph, NULL, &program));
  fusec_graph_destroy(graph);
  return program;
}

int main(int argc, char **argv) {
  static char bytes[1 << 20];
  const fusec_option options[] = {
      {"target", "cpu"},         {"device", "0"},  {"cpu", "x86-64"}, {"threads", "2"},
      {"openmp", "false"},       {"fuse", "true"}, {"cache", "true"}, {"progress", "false"},
      {"save_graphs", "graphs"}, {NULL, NULL}};
  const fusec_option name[] = {{"name", "exported"}, {NULL, NULL}};
  fusec_program *program = NULL;
  DLManagedTensor *outputs[2];
  int blocks = 0;
  CHECK(argc == 2);
  checkNumbers();

  OK(fusec_compile_file(argv[1], options, &program));
  const fusec_port *port = fusec_input(program, 0);
  CHECK(fusec_input_count(program) == 1 && port->dtype.bits == 32 && port->ndim == 2);
  CHECK(port->shape[0] == -1 && !strcmp(port->size_names[0], "n") && port->updated_input == -1);
  useReports(program);
  OK(fusec_export(program, "object", "out.o", NULL, 0, name));
  fusec_set_interrupt(stopAtOnce, program);
  CHECK(fusec_run(program, &input, 1, outputs, 2) == FUSEC_STOPPED);
  fusec_set_interrupt(NULL, NULL);
  finish("file", program);

  OK(fusec_compile_memory(bytes, readAll(argv[1], bytes, sizeof(bytes)), NULL, NULL, &program));
  OK(fusec_set_allocator(program, allocate, deallocate, &blocks));
  OK(fusec_set_parallel_for(program, inTurn, NULL));
  finish("memory", program);
  CHECK(blocks == 0);

  OK(fusec_load_file("out.o", NULL, &program));
  finish("loaded", program);
  OK(fusec_load_memory(bytes, readAll("out.o", bytes, sizeof(bytes)), NULL, &program));
  finish("loaded from memory", program);
  finishWatched(buildGraph());
  refuseToCheckHealth();
  return 0;
}
