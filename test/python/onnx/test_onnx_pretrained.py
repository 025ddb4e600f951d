"""Pretrained models from the Hugging Face hub against ONNX Runtime, and the memory they take."""

import subprocess
import sys

import fusec
import numpy as np
import onnx
import onnx_pretrained
import pytest
from onnx import helper, numpy_helper
from onnx_pretrained import PRETRAINED, decoder_inputs, empty_cache, normal
from onnx_support import assert_same, run_reference
from suite import full_only


def growth_of_resident_set(model, inputs):
    arrays = model.with_suffix(".npz")
    np.savez(arrays, **inputs)
    return int(subprocess.check_output([sys.executable, onnx_pretrained.__file__, model, arrays]))


def live_activation_bytes(path, inputs):
    """The most that is live at once if the nodes run one by one, in the file's order."""
    model = onnx.load(path)
    graph = model.graph
    constant = {tensor.name for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if all(name in constant or not name for name in node.input):
            constant.update(node.output)
        else:
            nodes.append(node)
    kept = {port.name for port in graph.output}
    names = [name for node in nodes for name in node.output]
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    arrays = run_reference(model.SerializeToString(), inputs)
    size = {name: array.nbytes for name, array in zip(names, arrays, strict=True)}
    live, most = kept, 0
    for node in reversed(nodes):
        live |= set(node.input)
        most = max(most, sum(size.get(name, 0) for name in live))
        live -= set(node.output)
    return most


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert_same([got], [want], atol=1e-4 * np.abs(want).max())


def assert_decodes_alike(program, path):
    """Each feeds on its own cache."""
    ids = np.int64([[464, 3139, 286, 4881, 318]])
    ours = theirs = empty_cache(1)
    for _ in range(3):
        logits, *ours = program(**decoder_inputs(ids, ours))
        wanted, *theirs = run_reference(path, decoder_inputs(ids, theirs))
        assert_close([logits, *ours], [wanted, *theirs])
        ids = wanted[:, -1:].argmax(-1)


@full_only
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_model(name, tmp_path):
    try:
        loaded = onnx_pretrained.load(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    path, inputs = tmp_path / "model.onnx", loaded[2]
    onnx_pretrained.export(loaded, path)
    program = fusec.compile(path)
    assert_close(program(**inputs), run_reference(path, inputs))
    if "ids" in inputs:
        assert_decodes_alike(program, path)
    else:
        pair = {"x": normal(2, *inputs["x"].shape[1:])}
        assert_close(program(**pair), run_reference(path, pair))

    weights, live = path.stat().st_size, live_activation_bytes(path, inputs)
    growth = growth_of_resident_set(path, inputs)
    print(f"{name}: {growth >> 20} MiB for weights of {weights >> 20} and {live >> 20} live")
    assert growth < 1.5 * (weights + live)


def test_packed_weights_are_not_resident_twice(tmp_path):
    layers, width = 24, 1024
    matrix = normal(width, width) / 32
    # The names differ in length, so that the weights lie at every alignment.
    names = [f"w{'_' * layer}" for layer in range(layers)]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [f"x{i}", w], [f"x{i + 1}"]) for i, w in enumerate(names)],
        "chain",
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [32, width])],
        [helper.make_tensor_value_info(f"x{layers}", onnx.TensorProto.FLOAT, [32, width])],
        [numpy_helper.from_array(matrix, name) for name in names],
    )
    path, inputs = tmp_path / "model.onnx", {"x0": normal(32, width)}
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    assert growth_of_resident_set(path, inputs) < 1.5 * path.stat().st_size
    assert_close(
        fusec.compile(path)(**inputs), [np.linalg.multi_dot([inputs["x0"], *[matrix] * layers])]
    )
