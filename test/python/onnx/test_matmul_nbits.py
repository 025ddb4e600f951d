"""MatMulNBits against its formula in NumPy, which one test holds to ONNX Runtime."""

import subprocess
import sys
from dataclasses import dataclass

import fusec
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import assert_same, run_reference


def pack(levels: np.ndarray, bits: int) -> np.ndarray:
    count = 8 // bits
    padded = np.pad(levels, [(0, 0), (0, -levels.shape[1] % count)])
    parts = padded.reshape(len(levels), -1, count) << (bits * np.arange(count))
    return parts.sum(-1).astype(np.uint8)


@dataclass(frozen=True)
class Layer:
    depth: int = 96
    columns: int = 40
    bits: int = 4
    block: int = 32
    zeros: str = "absent"
    groups: bool = False
    bias: bool = False
    level: int = 0
    dtype: str = "float32"

    def tensors(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The node's inputs after the first, and the weights that they stand for."""
        random = np.random.default_rng(0)
        blocks = -(-self.depth // self.block)
        levels = random.integers(1 << self.bits, size=(self.columns, blocks * self.block))
        scales = random.normal(0, 0.1, (self.columns, blocks)).astype(self.dtype)
        zeros = random.integers(1 << self.bits, size=scales.shape)
        groups = np.arange(self.depth, dtype=np.int32) // self.block
        inputs = {"b": pack(levels, self.bits).reshape(self.columns, blocks, -1), "scales": scales}
        if self.zeros == "packed":
            inputs["zeros"] = pack(zeros, self.bits)
        elif self.zeros == "float":
            inputs["zeros"] = zeros = (zeros + 0.25).astype(self.dtype)
        else:
            zeros[:] = 1 << self.bits - 1
        if self.groups:
            inputs["groups"] = groups = random.permutation(groups)
        if self.bias:
            inputs["bias"] = random.normal(size=self.columns).astype(self.dtype)
        steps = levels[:, : self.depth] - zeros[:, groups].astype(float)
        return inputs, steps * scales[:, groups]

    def model(self, replaced: dict[str, np.ndarray] | None = None, **changed: int) -> bytes:
        inputs = self.tensors()[0] | (replaced or {})
        names = [n if n in inputs else "" for n in ("b", "scales", "zeros", "groups", "bias")]
        attributes = {"K": self.depth, "N": self.columns, "bits": self.bits}
        attributes |= {"block_size": self.block, "accuracy_level": self.level} | changed
        node = helper.make_node(
            "MatMulNBits", ["x", *names], ["y"], "dense", domain="com.microsoft", **attributes
        )
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            [node],
            "layer",
            [helper.make_tensor_value_info("x", element, ["batch", "rows", self.depth])],
            [helper.make_tensor_value_info("y", element, ["batch", "rows", self.columns])],
            [numpy_helper.from_array(value, name) for name, value in inputs.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def activations(self, batch: int, rows: int) -> np.ndarray:
        return np.random.default_rng(rows).normal(size=(batch, rows, self.depth)).astype(self.dtype)

    def rounded(self, x: np.ndarray) -> np.ndarray:
        padded = np.pad(x.astype(np.float32), [(0, 0), (0, 0), (0, -self.depth % self.block)])
        blocks = padded.reshape(*x.shape[:2], padded.shape[2] // self.block, self.block)
        top = np.abs(blocks).max(-1, keepdims=True)
        levels = np.rint(blocks * (np.float32(127) / top))
        return (levels * (top / np.float32(127))).reshape(padded.shape)[..., : self.depth]

    def check(self, x: np.ndarray, actual: np.ndarray) -> None:
        inputs, weights = self.tensors()
        if self.level == 4 and self.zeros != "float" and not self.groups:
            x = self.rounded(x)
        expected = x.astype(float) @ weights.T + inputs.get("bias", 0)
        assert (actual.dtype, actual.shape) == (self.dtype, expected.shape)
        allowed = 1e-6 * (np.abs(x.astype(float)) @ np.abs(weights.T))
        allowed += np.finfo(self.dtype).eps * (np.abs(expected) + np.finfo(self.dtype).tiny)
        assert (np.abs(actual - expected) <= allowed).all()


def compile_model(folder, model: bytes, **options):
    (folder / "model.onnx").write_bytes(model)
    return fusec.compile(folder / "model.onnx", **options)


LAYERS = [
    Layer(),
    Layer(depth=100, columns=33, block=16, zeros="packed", bias=True),
    Layer(depth=300, columns=7, block=256, zeros="float"),
    Layer(depth=70, bits=2, zeros="packed"),
    Layer(depth=130, columns=64, bits=8, block=64, zeros="packed"),
    Layer(depth=110, zeros="packed", groups=True),
    Layer(block=128, depth=256, dtype="float16", bias=True),
    Layer(depth=5, columns=1),
    Layer(level=4, depth=1600, columns=64),
    Layer(level=4, depth=100, columns=33, block=16, zeros="packed", bias=True),
    Layer(level=4, depth=200, bits=2, block=64),
    Layer(level=4, depth=300, bits=8, block=128),
    Layer(level=4, bits=8, zeros="packed", dtype="float16"),
    Layer(level=4, depth=600, block=256, zeros="packed"),
    Layer(level=4, zeros="float"),
]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_gives_the_formula(tmp_path, layer):
    program = compile_model(tmp_path, layer.model())
    assert ("cpu_packed_matmul" in program.text("fused")) == (layer.columns > 1)
    for batch, rows in (1, 1), (1, 3), (2, 5), (3, 23), (1, 0):
        x = layer.activations(batch, rows)
        layer.check(x, *program(x=x))


# With a g_idx, ONNX Runtime ignores packed zero points.
@pytest.mark.parametrize("layer", [*LAYERS[:5], Layer(zeros="float", groups=True)], ids=str)
def test_formula_is_onnx_runtimes(layer):
    x = layer.activations(2, 3)
    layer.check(x, *run_reference(layer.model(), {"x": x}))


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("level", [0, 4])
def test_verifies(tmp_path, level, target):
    layer = Layer(depth=50, columns=9, block=16, zeros="packed", level=level)
    program = compile_model(tmp_path, layer.model(), target=target)
    assert program.verify(layer.activations(1, 2))["passed"]


def test_flat_scales_and_zero_points(tmp_path):
    layer = Layer(zeros="packed")
    flat = {name: layer.tensors()[0][name].ravel() for name in ("scales", "zeros")}
    x = layer.activations(1, 2)
    layer.check(x, *compile_model(tmp_path, layer.model(flat))(x=x))


def test_omitted_weights_leave_the_bias(tmp_path):
    layer = Layer(bias=True)
    program = compile_model(tmp_path, layer.model({"b": np.zeros((0, 3, 16), np.uint8)}))
    [y] = program(x=layer.activations(1, 2))
    np.testing.assert_array_equal(y[0], [layer.tensors()[0]["bias"]] * 2)


def test_rounded_activations_keep_zeros_and_nan(tmp_path):
    layer = Layer(level=4)
    x = np.zeros((1, 3, layer.depth), np.float32)
    x[0, 1, 40], x[0, 2, 7] = np.nan, np.inf
    [y] = compile_model(tmp_path, layer.model())(x=x)
    assert (y[0, 0] == 0).all()
    assert not np.isfinite(y[0, 1:]).any()


@pytest.mark.parametrize(
    ("replaced", "changed", "message"),
    [
        ({}, {"bits": 3}, "'bits' is 3, but must be 2, 4 or 8"),
        ({}, {"block_size": 24}, "block_size is 24, but must be a power of two"),
        ({}, {"N": -1}, "'N' is -1, which is no size"),
        ({}, {"K": 90}, r"\[batch, rows, 96\], where \[batch, rows, 90\] are needed"),
        ({}, {"accuracy_level": 5}, "accuracy_level is 5"),
        ({}, {"weight_prepacked": 1}, "laid out for a CUDA kernel"),
        ({"b": np.ones((40, 3, 15), np.uint8)}, {}, r"weights have the sizes \[40, 3, 15\]"),
        ({"b": np.ones((40, 3, 16), np.int8)}, {}, "has the element type i8, but needs u8"),
        ({"scales": np.ones((3, 40), np.float32)}, {}, r"scales have .* need \[40, 3\]"),
        ({"zeros": np.ones(60, np.uint8)}, {}, r"zero points have .* need \[40, 2\]"),
        ({"groups": np.ones(95, np.int32)}, {}, r"g_idx has the sizes \[95\]"),
        ({"bias": np.ones(39, np.float32)}, {}, r"\[39\], where \[40\] are needed"),
    ],
)
def test_bad_node_is_named(tmp_path, replaced, changed, message):
    with pytest.raises(fusec.Error, match=f"node 'dense'.*{message}"):
        compile_model(tmp_path, Layer().model(replaced, **changed))


@pytest.mark.parametrize(
    "groups", [np.arange(96) // 32, np.arange(96) % 2 * 2], ids=["plain", "uneven"]
)
def test_groups_of_any_size(tmp_path, groups):
    layer = Layer()
    model = layer.model({"groups": np.int32(groups)})
    x = {"x": layer.activations(1, 3)}
    assert_same(compile_model(tmp_path, model)(**x), run_reference(model, x), atol=1e-5)


def test_group_that_names_no_block(tmp_path):
    groups = np.arange(96, dtype=np.int32) // 20
    with pytest.raises(fusec.Error, match=r"node 'dense'.*out of range"):
        compile_model(tmp_path, Layer().model({"groups": groups}))(x=Layer().activations(1, 1))


MEASURE_MEMORY = """
import sys
import fusec
import numpy as np

def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

x = np.ones((1, 2, 2048), np.float32)
apart = np.ones((1, 2, 4096), np.float32)[..., ::2]
marks = []
for path in sys.argv[1:]:
    marks.append(peak())
    program = fusec.compile(path, threads=1)
    [first] = program(x)
    marks.append(peak())
    # Another layout compiles the model again.
    assert (program(apart)[0] == first).all() and np.isfinite(first).all() and first.any()
print(marks[3] - marks[2], peak() - marks[3])
"""


def test_weights_are_resident_once(tmp_path):
    model = onnx.load_from_string(Layer(depth=2048, columns=2048).model())
    onnx.save(model, tmp_path / "small.onnx")
    graph, layers = model.graph, 20
    node, weights = graph.node.pop(), list(graph.initializer)
    del graph.initializer[:]
    for index in range(layers):
        node.input[:3] = "x", f"b{index}", f"scales{index}"
        node.output[0] = f"y{index}"
        graph.node.append(node)
        for name, weight in zip(node.input[1:3], weights, strict=True):
            weight.name = name
            graph.initializer.append(weight)
    graph.node.append(helper.make_node("Sum", [f"y{index}" for index in range(layers)], ["y"]))
    onnx.save(model, path := tmp_path / "large.onnx")

    command = [sys.executable, "-c", MEASURE_MEMORY, tmp_path / "small.onnx", path]
    first, again = map(int, subprocess.check_output(command).split())
    assert first < 1.3 * path.stat().st_size
    assert again < 0.3 * path.stat().st_size
