/* The C interface that runs a program. It is in libfusec.so, and without the compiler in
 * libfusec_runtime.a; link one of the two.
 *
 * Compatibility. Functions, statuses and option keys are only ever added.
 * Errors. A call that fails writes none of its results, unless it says otherwise, and
 *   fusec_last_error() gives the reason.
 * Ownership. Arguments are borrowed for the length of the call. Nothing is written to but results,
 *   and the inputs that a model updates in place in fusec_run.
 * Threads. Any number of threads may call any of these functions at once, on the same program too.
 *   Only fusec_destroy and fusec_set_* must not overlap with another use of their program.
 */
#ifndef FUSEC_RUNTIME_H
#define FUSEC_RUNTIME_H

#include "types.h"

/* NOLINTBEGIN(readability-identifier-naming, modernize-*, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

typedef struct fusec_program fusec_program;

/* "major.minor.patch". */
FUSEC_API const char *fusec_version(void);

/* The message of this thread's latest failure. It lasts until this thread's next one. */
FUSEC_API const char *fusec_last_error(void);

/* Makes this thread's later calls ask `shouldStop` now and then, on this thread, and end with
 * FUSEC_STOPPED if it gives non-zero. It must be quick, and must not call fusec. The program
 * stays usable, but an input that it updates in place may be half done. Null removes it. */
FUSEC_API void fusec_set_interrupt(int (*shouldStop)(void *context), void *context);

/* Loads an object or a shared library that fusec_export wrote. The file is read as data, and may
 * stay mapped, so it must not be rewritten in place while the program lives. It holds machine code:
 * load only what you would link. One for another version or CPU is FUSEC_BAD_MODEL.
 *
 *   threads, openmp, device  As for fusec_compile_file.
 */
FUSEC_API fusec_status fusec_load_file(const char *path, const fusec_option *options,
                                       fusec_program **program);

/* The same from memory, which is not copied and must outlive the program. */
FUSEC_API fusec_status fusec_load_memory(const void *bytes, size_t size,
                                         const fusec_option *options, fusec_program **program);

/* Accepts null. Tensors and text that came from the program stay valid. */
FUSEC_API void fusec_destroy(fusec_program *program);

FUSEC_API size_t fusec_input_count(const fusec_program *program);
FUSEC_API size_t fusec_output_count(const fusec_program *program);
/* Null where the index is out of range. */
FUSEC_API const fusec_port *fusec_input(const fusec_program *program, size_t index);
FUSEC_API const fusec_port *fusec_output(const fusec_program *program, size_t index);

/* Inputs are at any address and have any strides. Each output is fresh and has explicit strides;
 * the caller frees it through its `deleter`, on any thread. One with an `updated_input` points into
 * that input instead, which must be writable and overlap no other.
 *
 * Inputs are in host memory, or for the target "cuda" on the program's device. If one is there, so
 * are the outputs. The work goes to CUDA's default stream, and is done when this returns.
 */
FUSEC_API fusec_status fusec_run(const fusec_program *program, const DLTensor *inputs,
                                 size_t inputCount, DLManagedTensor **outputs, size_t outputCount);

/* For the target "cuda", the same on a CUstream of the device's primary context. The outputs are on
 * the device, and are ready for later work on that stream. An output may be freed as soon as all
 * work on it has been given to that stream. For other targets this is fusec_run. */
FUSEC_API fusec_status fusec_run_on_stream(const fusec_program *program, void *stream,
                                           const DLTensor *inputs, size_t inputCount,
                                           DLManagedTensor **outputs, size_t outputCount);

/* Makes later runs take their outputs, temporaries and prepared weights from the host. Both
 * functions may be called on any thread, and `deallocate` until the program and its last output are
 * gone. Two null functions restore the default. */
FUSEC_API fusec_status fusec_set_allocator(fusec_program *program, fusec_allocate allocate,
                                           fusec_deallocate deallocate, void *context);

/* Makes later runs use the host's threads and start none, unless the option `openmp` is in force or
 * the process is a forked child. `count` keeps to the option `threads`. `work` may be compiling a
 * kernel, for which fusec's own threads have 8 MB of stack. While `parallelFor` waits, its thread
 * must not run this program. Null restores the default. */
FUSEC_API fusec_status fusec_set_parallel_for(fusec_program *program,
                                              fusec_parallel_for parallelFor, void *context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming, modernize-*, performance-enum-size) */

#endif /* FUSEC_RUNTIME_H */
