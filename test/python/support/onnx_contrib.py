"""Compares one node of com.microsoft with ONNX Runtime."""

import fusec
import numpy as np
from onnx import helper, numpy_helper
from onnx_support import assert_same, run_reference

NUMBERS = np.random.default_rng(0)


def normal(*sizes, dtype=np.float32):
    return NUMBERS.standard_normal(sizes).astype(dtype)


def angles(positions, pairs, dtype=np.float32):
    """The tables of cosines and of sines."""
    table = normal(positions, pairs) * 3
    return [np.cos(table).astype(dtype), np.sin(table).astype(dtype)]


def model_of(op, inputs, outputs=1, constants=(), symbolic=0, domain="com.microsoft", **attributes):
    """The model and its feed. An input may be None, and `outputs` is a count or a list of indices.

    The inputs at the indices in `constants` become weights. Of the others, the first `symbolic`
    sizes each get a name of their own.
    """
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    results = [f"y{index}" if index in wanted else "" for index in range(max(wanted) + 1)]
    node = helper.make_node(op, names, results, "layer", domain=domain, **attributes)
    given = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(given.pop(names[i]), names[i]) for i in constants]
    ports = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [None if axis < symbolic else size for axis, size in enumerate(array.shape)],
        )
        for name, array in given.items()
    ]
    ends = [helper.make_empty_tensor_value_info(name) for name in results if name]
    # ONNX Runtime infers no type of scores, and fusec none before it has a total_sequence_length.
    for end in ends if op in ("MultiHeadAttention", "GroupQueryAttention") else []:
        end.type.tensor_type.elem_type = ports[0].type.tensor_type.elem_type
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "graph", ports, ends, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), given


def run(op, inputs, **settings):
    model, feed = model_of(op, inputs, **settings)
    return fusec.compile(model)(**feed)


def reference(op, inputs, **settings):
    return run_reference(*model_of(op, inputs, **settings))


def assert_close(actual, expected):
    tolerance = 1e-2 if expected[0].dtype == np.float16 else 2e-5
    assert_same(actual, expected, tolerance, tolerance)


def check(op, inputs, **settings):
    assert_close(run(op, inputs, **settings), reference(op, inputs, **settings))
