/* Calls a softmax operator as MindSpore's ops.Custom does: rightly, then with each kind of misuse.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

typedef int Operator(int nparam, void **params, int *ndims, int64_t **shapes, const char **dtypes,
                     void *stream, void *extra);

static Operator *run;
static float x[] = {1, 2, 3, 5, 5, 5};
static float y[6];

static int call(int count, const char *inputType, const char *outputType, int64_t outputRows) {
  void *params[] = {x, y};
  int ndims[] = {2, 2};
  int64_t *shapes[] = {(int64_t[]){2, 3}, (int64_t[]){outputRows, 3}};
  const char *dtypes[] = {inputType, outputType};
  return run(count, params, ndims, shapes, dtypes, NULL, NULL);
}

int main(int argc, char **argv) {
  void *library = dlopen(argv[argc - 1], RTLD_LAZY | RTLD_LOCAL);
  if (!library || !(*(void **)&run = dlsym(library, "Run"))) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  int status = call(2, "float32", "float32", 2);
  printf("%.4f %.4f %.4f\n%.4f %.4f %.4f\n", y[0], y[1], y[2], y[3], y[4], y[5]);
  printf("statuses: %d %d %d %d %d\n", status, call(2, "int32", "float32", 2),
         call(2, "float32", "float16", 2), call(2, "float32", "float32", 1),
         call(1, "float32", "float32", 2));
  return 0;
}
