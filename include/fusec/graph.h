/* Builds a graph in memory, for a framework that has one of its own.
 *
 * The ops are ONNX's, with their broadcasting, and values go by name. Sizes and types follow from
 * the inputs'. The rules of runtime.h hold, but a graph that one thread changes is for that thread
 * alone. A call that fails leaves the graph as it was.
 */
#ifndef FUSEC_GRAPH_H
#define FUSEC_GRAPH_H

#include "fusec.h"

/* NOLINTBEGIN(readability-identifier-naming, modernize-*): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

typedef struct fusec_graph fusec_graph;

/* Whether fusec_graph_add_node takes the op, such as "MatMul". Its types, sizes and attributes are
 * checked only by fusec_compile_graph. */
FUSEC_API int fusec_supports_op(const char *op);

/* `name`, which may be null, is for messages. The ops mean what they do in ONNX's `opset`. */
FUSEC_API fusec_status fusec_graph_create(const char *name, int opset, fusec_graph **graph);
/* Accepts null. Programs that came from the graph stay valid. */
FUSEC_API void fusec_graph_destroy(fusec_graph *graph);

/* A negative entry of `shape` is a symbolic size. Those with the same entry in `sizeNames` are
 * equal; `sizeNames` and its entries may be null. */
FUSEC_API fusec_status fusec_graph_add_input(fusec_graph *graph, const char *name, DLDataType dtype,
                                             int32_t ndim, const int64_t *shape,
                                             const char *const *sizeNames);

/* The elements are copied. */
FUSEC_API fusec_status fusec_graph_add_constant(fusec_graph *graph, const char *name,
                                                const DLTensor *value);

/* `inputs` names earlier values and `outputs` new ones; null leaves out an optional one. An
 * attribute is an integer ("1"), a float ("1.0", "1e-5"), a list of either ("[1, 0]"), or else text
 * ("tanh"). */
FUSEC_API fusec_status fusec_graph_add_node(fusec_graph *graph, const char *op,
                                            const char *const *inputs, size_t inputCount,
                                            const char *const *outputs, size_t outputCount,
                                            const fusec_option *attributes);

/* Makes a value the program's next output. */
FUSEC_API fusec_status fusec_graph_add_output(fusec_graph *graph, const char *name);

/* As fusec_compile_file. What decides a rank or an axis, such as the axes of a ReduceSum, must come
 * from constants and the inputs' sizes. The graph may then grow, and be compiled again. */
FUSEC_API fusec_status fusec_compile_graph(const fusec_graph *graph, const fusec_option *options,
                                           fusec_program **program);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming, modernize-*) */

#endif /* FUSEC_GRAPH_H */
