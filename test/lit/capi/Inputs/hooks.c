#include <fusec/fusec.h>

#include <stdio.h>
#include <string.h>

static const char kModel[] = "!t = tensor<2xi32>\n"
                             "func.func @main(%x: !t) -> !t {\n"
                             "  %y = arith.muli %x, %x : !t loc(\"square\")\n"
                             "  return %y : !t\n"
                             "}";

static fusec_status show(void *label, const fusec_launch *launch) {
  printf("%s: %s on %s has %s of %s, reads %d\n", (const char *)label, launch->name, launch->device,
         launch->ops[0], launch->nodes[0], *(const int32_t *)launch->inputs[0].data);
  return fusec_run_launch(launch);
}

static fusec_status flipEveryOther(void *count, const fusec_launch *launch) {
  fusec_status status = fusec_run_launch(launch);
  ((int32_t *)launch->outputs[0].data)[1] ^= (*(int *)count)++ % 2;
  return status;
}

static fusec_status stop(void *context, const fusec_launch *launch) {
  (void)launch;
  printf("pop while running: %d\n", fusec_pop_hook(context));
  return FUSEC_BAD_INPUT;
}

static void call(const fusec_program *program) {
  int32_t values[] = {3, 4};
  int64_t shape[] = {2};
  DLTensor input = {values, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, shape, NULL, 0};
  DLManagedTensor *output = NULL;
  fusec_status status = fusec_run(program, &input, 1, &output, 1);
  if (status != FUSEC_OK) {
    printf("status %d: %s\n", status, fusec_last_error());
    return;
  }
  printf("result %d\n", ((int32_t *)output->dl_tensor.data)[1]);
  output->deleter(output);
}

int main(void) {
  char outer[] = "outer";
  char inner[] = "inner";
  int count = 0;
  fusec_program *program = NULL;
  const fusec_corruption_result *result = NULL;
  if (fusec_compile_memory(kModel, strlen(kModel), "model", NULL, &program) != FUSEC_OK)
    return 1;

  fusec_push_hook(show, outer);
  fusec_push_hook(show, inner);
  call(program);
  printf("pop out of order: %d\n", fusec_pop_hook(outer));
  fusec_pop_hook(inner);
  fusec_pop_hook(outer);

  fusec_push_hook(stop, NULL);
  call(program);
  fusec_pop_hook(NULL);

  fusec_start_corruption_check(1);
  call(program);
  fusec_push_hook(flipEveryOther, &count);
  call(program);
  fusec_pop_hook(&count);
  fusec_stop_corruption_check();
  call(program);
  fusec_get_corruption_result(&result);
  printf("%d of %d: %s\n", (int)result->corrupt, (int)result->checked,
         result->corruptions[0]->message);
  fusec_destroy(program);
  return 0;
}
