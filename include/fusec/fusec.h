/* The C interface of fusec's compiler. runtime.h has the functions that run a program, and the
 * rules that all functions keep.
 */
#ifndef FUSEC_FUSEC_H
#define FUSEC_FUSEC_H

#include "runtime.h"

/* NOLINTBEGIN(readability-identifier-naming, modernize-*, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

/* Compiles an ONNX, MLIR text or MLIR bytecode file; the content tells which. Machine code is made
 * when a run first needs it. The program keeps its weights, whatever becomes of the file.
 *
 *   target       "cpu" (the default), "cuda", "cuda-sim" or "opencl".
 *   device       Which of the target's devices runs it; "0" by default.
 *   arch         For CUDA, such as "sm_90"; by default that of the device.
 *   cpu          "native" (the default), "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4" or
 *                "aarch64". Extensions may follow a level: "x86-64-v4+avx512vnni".
 *   precision    "bf16" rounds the operands of f32 matmuls and convolutions to bf16, and sums in
 *                f32. "f32" (the default) computes the model as it is.
 *   threads      The most threads that one run uses; "0" (the default) means every usable core.
 *   openmp       "true" runs kernels on the threads of the OpenMP runtime that the process has
 *                loaded, if any, since two pools that spin on the same cores ruin both.
 *   fuse         "false" makes each primitive op a kernel of its own.
 *   halide       "false" forms no stencil kernels.
 *   disable      Fusions to switch off, with commas between: a kind such as "epilogue",
 *                "op:NAME" or "merge:N-M".
 *   tie.OUTPUT   The input that OUTPUT extends, such as a decoder's key/value cache; see fusec_run.
 *                A `*` in both names stands for the same text: "tie.present.*" may be
 *                "past_key_values.*".
 *   seed         A number below 2^64. Two programs with the same seed draw the same random numbers
 *                in their first run, in their second, and so on. By default each has a new seed.
 *   dry_run      "true" reads no weights and looks for no device. Such a program cannot be run.
 *   save_graphs  A folder that gets the IR after each step.
 *   cache        "false" neither reads nor writes the disk cache of machine code.
 *   progress     "true" shows a line on standard error, if that is a terminal, while a compile
 *                takes over a second.
 */
FUSEC_API fusec_status fusec_compile_file(const char *path, const fusec_option *options,
                                          fusec_program **program);

/* The same from memory, which is copied. `name`, which may be null, stands for the file's path: in
 * messages, and in finding an ONNX model's external data. */
FUSEC_API fusec_status fusec_compile_memory(const void *bytes, size_t size, const char *name,
                                            const fusec_option *options, fusec_program **program);

/* The absolute path of the model, then those of its external data; null past the last, and for a
 * program that was loaded from an artifact. It lives as long as the program. No function here
 * writes over these files. */
FUSEC_API const char *fusec_source_file(const fusec_program *program, size_t index);

/* Replaces each null entry of `inputs` by a random tensor, which the caller frees through its
 * `deleter`, with sizes that agree with the other entries. `notes`, unless null, gets a line of
 * text for each choice that was made; free it with fusec_free_text.
 *
 *   dim.NAME     The value of the size symbol NAME.
 *   assume.NAME  The values of input NAME, with commas between, as in "true" or "2,3".
 *   seed         "0" by default.
 *   values       "false" leaves `data` null, which is enough for some reports.
 */
FUSEC_API fusec_status fusec_fill_inputs(const fusec_program *program, const fusec_option *options,
                                         DLManagedTensor **inputs, size_t inputCount, char **notes);

/* Gives a report or a listing; free it with fusec_free_text. `kind` is one of:
 *
 *   "explain"              The kernels, and why each boundary between them is there.
 *   "dry-run"              The kernels, peak memory and traffic of a call, which is not made.
 *   "fused", "llvm", "asm" The kernels as MLIR, LLVM IR or assembly.
 *   "ptx"                  What "asm" gives for CUDA.
 *   "bench"                Time in all and per kernel, fused beside unfused.
 *   "verify"               A comparison with the reference interpreter. With FUSEC_WRONG_RESULT
 *                          the text is still given, and says what is at fault.
 *
 * Only the last two read the inputs' data; for the others `inputs` may be null altogether. But an
 * input whose values decide an ONNX model's sizes is always needed, with its data.
 *
 *   json        "true" gives any but a listing as one JSON object.
 *   seconds     How long bench spends on each of its measurements; "0.5" by default.
 *   html, dot   For explain and bench, a file that gets a web page, or a graph for Graphviz.
 *   trace       For bench, a file that gets a trace for Perfetto. For any of these three, "-" gives
 *               it in place of the report.
 *   bisect      "false" stops verify from looking for the cause of a mismatch.
 *   reproducer  The folder in which verify puts a small graph that goes wrong; by default a new one
 *               among the temporary files.
 */
FUSEC_API fusec_status fusec_report(const fusec_program *program, const char *kind,
                                    const DLTensor *inputs, size_t inputCount,
                                    const fusec_option *options, char **text);

/* Writes the program's code, plan and weights to `path`, and a C header beside it with the
 * extension .h; both or neither. The code is for the option `cpu`, whatever this machine has.
 * `kind` is:
 *
 *   "object"  An ELF object, to be linked with libfusec_runtime.a or libfusec.so.
 *   "shared"  A shared library with a runtime of its own. It is linked by the `cc` on the PATH.
 *
 * Symbolic sizes stay symbolic. `inputs` may be null; otherwise the result is sure to take their
 * sizes. Their data is read only where it decides a rank or an axis, and is then built in.
 *
 *   name  What the C functions' names start with; by default the file's name, less its extension.
 */
FUSEC_API fusec_status fusec_export(const fusec_program *program, const char *kind,
                                    const char *path, const DLTensor *inputs, size_t inputCount,
                                    const fusec_option *options);

/* Acts on the disk cache, which the environment's FUSEC_CACHE_DIR moves and FUSEC_CACHE_MB bounds,
 * and gives a report; free it with fusec_free_text. `action` is one of:
 *
 *   "info"   Where the cache is, what it holds, and why it is off if it is.
 *   "clear"  Deletes its entries, and no other file. Programs are not affected.
 *
 *   json  "true" gives the report as one JSON object.
 */
FUSEC_API fusec_status fusec_cache(const char *action, const fusec_option *options, char **text);

/* Loads each core, or each device of a target, with kernels whose answers are known. The status is
 * FUSEC_OK, FUSEC_WRONG_RESULT or FUSEC_DEVICE_FAULT, and with each of them `text` gets a report;
 * free it with fusec_free_text. The calling thread's hooks see the launches, on other threads.
 *
 *   seconds  For how long; "10" by default.
 *   target   As for fusec_compile_file.
 *   device   One core or device, in place of all.
 *   json     "true" gives the report as one JSON object.
 */
FUSEC_API fusec_status fusec_stress(const fusec_option *options, char **text);

/* Describes the CPU, the cache, drivers, devices and back ends, runs a small kernel on each, and
 * gives the remedy for what is missing; free it with fusec_free_text. If one that is there fails,
 * the status is FUSEC_DEVICE_FAULT, and the text is still given.
 *
 *   json  "true" gives the report as one JSON object.
 */
FUSEC_API fusec_status fusec_doctor(const fusec_option *options, char **text);

/* Accepts null. */
FUSEC_API void fusec_free_text(char *text);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming, modernize-*, performance-enum-size) */

#endif /* FUSEC_FUSEC_H */
