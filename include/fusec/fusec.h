/* The C interface of fusec: compile a model, read its signature, run it.
 *
 * Compatibility. Functions, statuses and option keys are only ever added.
 * Errors. A call that fails writes none of its results, unless it says otherwise, and
 *   fusec_last_error() gives the reason.
 * Ownership. Arguments are borrowed for the length of the call. Nothing is written to but results,
 *   and the inputs that a model updates in place in fusec_run.
 * Threads. Any number of threads may call any of these functions at once, on the same program too.
 *   Only fusec_destroy must not overlap with another use of its program.
 */
#ifndef FUSEC_FUSEC_H
#define FUSEC_FUSEC_H

#include <dlpack/dlpack.h>

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(readability-identifier-naming, modernize-*, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#define FUSEC_API __attribute__((visibility("default")))

/* The DLDataType code of a one-byte bool: kDLBool, which DLPack before 0.8 does not name. */
#define FUSEC_DL_BOOL 6

/* Treat a value that is not listed here as a failure. */
typedef enum fusec_status {
  FUSEC_OK = 0,
  FUSEC_BAD_ARGUMENT = 1, /* A null pointer, a wrong count, or an unknown or malformed option. */
  FUSEC_BAD_MODEL = 2,    /* The model cannot be read, or cannot be compiled for the target. */
  FUSEC_BAD_INPUT = 3,    /* The inputs do not fit the model, or hold an index out of range. */
  FUSEC_WRONG_RESULT = 4, /* Compiled code disagrees with the reference interpreter. */
  FUSEC_OUT_OF_MEMORY = 5,
  FUSEC_INTERNAL_ERROR = 6,
  FUSEC_FILE_ERROR = 7 /* The cache cannot be cleared. */
} fusec_status;

/* Options come as an array that ends with a null key. A null array means no options. */
typedef struct fusec_option {
  const char *key;
  const char *value;
} fusec_option;

typedef struct fusec_program fusec_program;

/* An input or output. It belongs to its program, and may gain fields at the end. */
typedef struct fusec_port {
  const char *name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape;          /* -1 where a size is symbolic. */
  const char *const *size_names; /* Each size as text: "384", "batch", "past + 1". */
  /* For an output, the index of the input that it updates in place, or -1. */
  int32_t updated_input;
} fusec_port;

/* "major.minor.patch". */
FUSEC_API const char *fusec_version(void);

/* The message of this thread's latest failure. It lasts until this thread's next one. */
FUSEC_API const char *fusec_last_error(void);

/* Compiles an ONNX, MLIR text or MLIR bytecode file; the content tells which. Machine code is made
 * when a run first needs it. The file may stay mapped, so it must not be rewritten in place while
 * the program lives.
 *
 *   target       "cpu" (the default).
 *   cpu          "native" (the default), "x86-64", "x86-64-v2", "x86-64-v3" or "x86-64-v4".
 *   threads      The most threads that one run uses; "0" (the default) means every usable core.
 *   openmp       "true" runs kernels on the threads of the OpenMP runtime that the process has
 *                loaded, if any, since two pools that spin on the same cores ruin both.
 *   fuse         "false" makes each primitive op a kernel of its own.
 *   save_graphs  A folder that gets the IR after each stage.
 *   cache        "false" neither reads nor writes the disk cache of machine code.
 *   progress     "true" shows a line on standard error, if that is a terminal, while a compile
 * takes over a second.
 */
FUSEC_API fusec_status fusec_compile_file(const char *path, const fusec_option *options,
                                          fusec_program **program);

/* The same from memory, which is copied. `name`, which may be null, stands for the file's path: in
 * messages, and in finding an ONNX model's external data. */
FUSEC_API fusec_status fusec_compile_memory(const void *bytes, size_t size, const char *name,
                                            const fusec_option *options, fusec_program **program);

/* Accepts null. Tensors and text that came from the program stay valid. */
FUSEC_API void fusec_destroy(fusec_program *program);

FUSEC_API size_t fusec_input_count(const fusec_program *program);
FUSEC_API size_t fusec_output_count(const fusec_program *program);
/* Null where the index is out of range. */
FUSEC_API const fusec_port *fusec_input(const fusec_program *program, size_t index);
FUSEC_API const fusec_port *fusec_output(const fusec_program *program, size_t index);

/* Inputs are in host memory, at any address and with any strides. Each output is fresh
 * and has explicit strides; the caller frees it through its `deleter`, on any thread. One with
 * an `updated_input` points into that input instead, which must be writable and overlap no other.
 */
FUSEC_API fusec_status fusec_run(const fusec_program *program, const DLTensor *inputs,
                                 size_t inputCount, DLManagedTensor **outputs, size_t outputCount);

/* Replaces each null entry of `inputs` by a random tensor, which the caller frees through its
 * `deleter`, with sizes that agree with the other entries. `notes`, unless null, gets a line of
 * text for each choice that was made; free it with fusec_free_text.
 *
 *   dim.NAME  The value of the size symbol NAME.
 *   seed      "0" by default.
 *   values    "false" leaves `data` null, which is enough for some reports.
 */
FUSEC_API fusec_status fusec_fill_inputs(const fusec_program *program, const fusec_option *options,
                                         DLManagedTensor **inputs, size_t inputCount, char **notes);

/* Gives a report or a listing; free it with fusec_free_text. `kind` is one of:
 *
 *   "explain"              The kernels, and why each boundary between them is there.
 *   "fused", "llvm", "asm" The kernels as MLIR, LLVM IR or assembly.
 *   "bench"                Time in all and per kernel, fused beside unfused.
 *   "verify"               A comparison with the reference interpreter. With FUSEC_WRONG_RESULT
 *                          the text is still given.
 *
 * Only the last two read the inputs' data; for the others `inputs` may be null altogether. But an
 * input whose values decide an ONNX model's sizes is always needed, with its data.
 *
 *   json     "true" gives explain, bench or verify as one JSON object.
 *   seconds  How long bench spends on each of its measurements; "0.5" by default.
 */
FUSEC_API fusec_status fusec_report(const fusec_program *program, const char *kind,
                                    const DLTensor *inputs, size_t inputCount,
                                    const fusec_option *options, char **text);

/* Acts on the disk cache, which the environment's FUSEC_CACHE_DIR moves and FUSEC_CACHE_MB bounds,
 * and gives a report; free it with fusec_free_text. `action` is one of:
 *
 *   "info"   Where the cache is, what it holds, and why it is off if it is.
 *   "clear"  Deletes its entries, and no other file. Programs are not affected.
 *
 *   json  "true" gives the report as one JSON object.
 */
FUSEC_API fusec_status fusec_cache(const char *action, const fusec_option *options, char **text);

/* Accepts null. */
FUSEC_API void fusec_free_text(char *text);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming, modernize-*, performance-enum-size) */

#endif /* FUSEC_FUSEC_H */
