/* Makes any compiled model an operator for MindSpore's ops.Custom(func_type="aot"), on the CPU:
 *
 *   fusec compile net.onnx --emit=shared -o net.so
 *   cc -shared -fPIC -O2 -pthread -DMODEL=net -include net.h shim.c "$PWD/net.so" -o net_op.so
 *
 * The operator is then "net_op.so:Run".
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define JOIN(model, suffix) model##_##suffix
#define NAMED(model, suffix) JOIN(model, suffix)
#define API(suffix) NAMED(MODEL, suffix)

static const struct {
  const char *name;
  DLDataType type;
} types[] = {{"float32", {kDLFloat, 32, 1}},   {"float", {kDLFloat, 32, 1}},
             {"float16", {kDLFloat, 16, 1}},   {"float64", {kDLFloat, 64, 1}},
             {"bfloat16", {kDLBfloat, 16, 1}}, {"bool", {FUSEC_DL_BOOL, 8, 1}},
             {"int8", {kDLInt, 8, 1}},         {"uint8", {kDLUInt, 8, 1}},
             {"int16", {kDLInt, 16, 1}},       {"uint16", {kDLUInt, 16, 1}},
             {"int32", {kDLInt, 32, 1}},       {"uint32", {kDLUInt, 32, 1}},
             {"int", {kDLInt, 32, 1}},         {"uint", {kDLUInt, 32, 1}},
             {"int64", {kDLInt, 64, 1}},       {"uint64", {kDLUInt, 64, 1}}};

/* An unknown name gives a type that no model takes. */
static DLDataType typeNamed(const char *name) {
  for (size_t i = 0; i < sizeof(types) / sizeof(*types); ++i)
    if (strcmp(name, types[i].name) == 0)
      return types[i].type;
  return (DLDataType){0, 0, 0};
}

static API(program) * program;

static void load(void) {
  if (API(load)(NULL, &program) != FUSEC_OK)
    fprintf(stderr, "%s\n", API(last_error)());
}

/* Returns 0 unless `to`, which is row-major, has the type and layout of `from`. */
static int copy(const DLTensor *from, const DLTensor *to) {
  if (from->ndim != to->ndim || memcmp(&from->dtype, &to->dtype, sizeof(DLDataType)) != 0)
    return 0;
  int64_t count = 1;
  for (int axis = from->ndim; axis-- > 0; count *= from->shape[axis])
    if (from->shape[axis] != to->shape[axis] ||
        (from->shape[axis] > 1 && count > 0 && from->strides[axis] != count))
      return 0;
  if (count > 0)
    memcpy(to->data, from->data, count * (from->dtype.bits / 8));
  return 1;
}

/* `params` has the inputs, then the outputs. MindSpore raises an error unless the result is 0. */
int Run(int nparam, void **params, int *ndims, int64_t **shapes, const char **dtypes, void *stream,
        void *extra) {
  (void)stream;
  (void)extra;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (!program)
    return FUSEC_BAD_MODEL;

  int inputCount = (int)API(input_count)(program);
  int outputCount = (int)API(output_count)(program);
  if (nparam != inputCount + outputCount) {
    fprintf(stderr,
            "error: the model has %d inputs and %d outputs, but the operator has %d in all\n",
            inputCount, outputCount, nparam);
    return FUSEC_BAD_ARGUMENT;
  }
  DLTensor tensors[nparam];
  for (int i = 0; i < nparam; ++i)
    tensors[i] =
        (DLTensor){params[i], {kDLCPU, 0}, ndims[i], typeNamed(dtypes[i]), shapes[i], NULL, 0};

  DLManagedTensor *outputs[outputCount];
  int status = API(run)(program, tensors, inputCount, outputs, outputCount);
  if (status != FUSEC_OK) {
    fprintf(stderr, "%s\n", API(last_error)());
    return status;
  }
  for (int i = 0; i < outputCount; ++i) {
    if (!copy(&outputs[i]->dl_tensor, &tensors[inputCount + i])) {
      fprintf(stderr,
              "error: output '%s' has another shape or type than the operator declares; "
              "mend out_shape or out_dtype\n",
              API(output)(program, i)->name);
      status = FUSEC_BAD_ARGUMENT;
    }
    outputs[i]->deleter(outputs[i]);
  }
  return status;
}
