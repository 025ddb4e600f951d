"""Large graphs and tensors, and the answer past each limit."""

import re
import subprocess
from itertools import pairwise

import fusec
import numpy as np
import onnx
import pytest
from host_support import chain, function, in_fresh_process, stencil_model
from onnx import TensorProto, helper
from onnx_support import parse
from suite import FULL, ROOT, full_only

COMMAND = ROOT / "build" / "bin" / "fusec"


def model_of(nodes, inputs, shape):
    def port(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(nodes, "g", list(map(port, inputs)), [port(nodes[-1].output[0])])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


def test_a_long_chain_compiles_on_a_small_stack():
    in_fresh_process("on_small_stack", 50_000 if FULL else 1000)


def test_a_chain_of_50_000_nodes_in_reverse_order():
    nodes = [helper.make_node("Add", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(50_000)]
    program = fusec.compile(model_of([*nodes[-2::-1], nodes[-1]], ["v0"], ["n"]))
    assert program(np.float32([1, -2, 0, 3, 4]))[0].tolist() == [
        50_001 * x for x in (1, -2, 0, 3, 4)
    ]


def test_shared_values_cost_in_proportion():
    """Written out as a tree, `a, b = a + g*b, b - g*a` would double with each step."""
    counts = (40, 400, 4000)
    costs = [np.array(in_fresh_process("rotate", count).split(), int) for count in counts]
    for smaller, larger in pairwise(costs):
        assert (larger <= [12, 12, 12, 30] * smaller + [0, 0, 32 << 10, 1000]).all(), costs


def shuffle(x):
    return x.reshape(1, 4, 6, -1).transpose(0, 2, 1, 3).reshape(1, 24, -1)


def reflect(x):
    return np.pad(x, [(0, 0), (0, 0), (1, 1)], "reflect")


# The last size, a step from `a` to `b` by way of `s` and `t`, and its meaning.
INDEX_CHAINS = {
    "shuffle": (
        "8",
        "{s} = Reshape({a}, groups) {t} = Transpose<perm = [0, 2, 1, 3]>({s})"
        "{s}_ = Reshape({t}, channels) {b} = Neg({s}_)",
        lambda x: -shuffle(x),
    ),
    "transpose": (
        "8",
        "{s} = Transpose<perm = [0, 2, 1]>({a}) {b} = Reshape({s}, channels)",
        lambda x: x.transpose(0, 2, 1).reshape(1, 24, 8),
    ),
    "reflect": ("n", '{b} = Pad<mode = "reflect">({a}, pads)', reflect),
    "reflect and pool": (
        "n",
        '{s} = Pad<mode = "reflect">({a}, pads) {b} = MaxPool<kernel_shape = [3]>({s})',
        lambda x: np.lib.stride_tricks.sliding_window_view(reflect(x), 3, 2).max(3),
    ),
}


@pytest.mark.parametrize("kind", INDEX_CHAINS)
def test_a_chain_whose_index_doubles_with_each_step(kind):
    size, step, meaning = INDEX_CHAINS[kind]
    count = 100 if FULL else 30
    steps = [step.format(a=f"v{i}", b=f"v{i + 1}", s=f"s{i}", t=f"t{i}") for i in range(count)]
    text = f"""(float[1, 24, {size}] v0) => (float[] v{count})
        <int64[4] groups = {{1, 4, 6, 8}}, int64[3] channels = {{1, 24, 8}},
         int64[6] pads = {{0, 0, 1, 0, 0, 1}}> {{ {" ".join(steps)} }}"""
    x = np.random.default_rng(0).standard_normal((1, 24, 8), np.float32)
    (y,) = fusec.compile(parse(text))(x)
    for _ in range(count):
        x = meaning(x)
    np.testing.assert_array_equal(y, x)


def test_a_window_far_wider_than_the_channels():
    node = f"y = LRN<size = {2**30}, alpha = {2.0**30}, beta = 1.0>(x)"
    text = f"(float[1, 3, 1] x) => (float[] y) {{ {node} }}"
    (y,) = fusec.compile(parse(text))(np.float32([[[1], [1], [1]]]))
    assert y.ravel().tolist() == [0.25] * 3


@pytest.mark.parametrize("symbolic", [False, True])
def test_rank_16(symbolic):
    x = np.random.default_rng(0).integers(-9, 9, [2] * 14 + [3, 1]).astype(np.float32)
    order = np.random.default_rng(1).permutation(16).tolist()
    shape = ", ".join(f"n{axis}" if symbolic else str(size) for axis, size in enumerate(x.shape))
    text = f"""(float[{shape}] x) => (float[] y, float[] z) <int64[3] axes = {{1, 7, 14}}> {{
        y = Transpose<perm = {order}>(x)
        z = ReduceSum(y, axes)
    }}"""
    y, z = fusec.compile(parse(text))(x)
    np.testing.assert_array_equal(y, x.transpose(order), strict=True)
    np.testing.assert_array_equal(z, y.sum((1, 7, 14), keepdims=True), strict=True)


@pytest.mark.parametrize("op", ["Sum", "Concat"])
def test_2000_inputs(op):
    names = [f"x{i}" for i in range(2000)]
    node = helper.make_node(op, names, ["y"], **({"axis": 0} if op == "Concat" else {}))
    inputs = np.arange(2000 * 5, dtype=np.float32).reshape(2000, 5) % 97
    (y,) = fusec.compile(model_of([node], names, ["n"]))(*inputs)
    np.testing.assert_array_equal(y, inputs.sum(0) if op == "Sum" else inputs.ravel())


def test_a_concat_of_128_different_sizes():
    inputs = [np.full(i % 7, i, np.float32) for i in range(128)]
    (y,) = fusec.compile(concat_of_own_sizes(128))(*inputs)
    np.testing.assert_array_equal(y, np.concatenate(inputs))


@full_only
def test_a_tensor_of_over_2_to_the_31_elements():
    x = np.zeros((32_769, 65_536 + 3), np.int8)
    x[-1, -1], x[-1, 5], x[1, 2] = 7, 3, 5
    text = """(int8[n, m] x) => (int8[] y, int8[] rows, int8[] columns, int64[] at, int8[] last)
        <int64[1] first = {0}, int64[1] second = {1}, int64[1] all = {-1}> {
        y = Add(x, x)
        rows = ReduceMax<keepdims = 0>(x, second)
        columns = ReduceMax<keepdims = 0>(x, first)
        flat = Reshape(x, all)
        at = ArgMax(flat)
        last = Gather(flat, at)
    }"""
    y, rows, columns, at, last = fusec.compile(parse(text))(x)
    assert (y[-1, -1], y[-1, 5], y[1, 2], np.count_nonzero(y)) == (14, 6, 10, 3)
    assert (rows[-1], rows.sum(), columns[-1], columns.sum()) == (7, 12, 7, 15)
    assert (at.item(), last.item()) == (x.size - 1, 7)


def nested_branches(depth):
    node = helper.make_node("Neg", ["x"], ["y"])
    model = onnx.ModelProto(opset_import=[helper.make_opsetid("", 20)])
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.node.append(node)
    return model.SerializeToString()


def doubling_calls(depth, ops):
    """Each function calls the one before it twice, and the first has `ops` ops."""
    text = chain(ops).replace("@main", "private @f0")
    for i in range(depth):
        name = "@main" if i + 1 == depth else f"private @f{i + 1}"
        text += f"""\nfunc.func {name}(%x: !t) -> !t {{
            %y = call @f{i}(%x) : (!t) -> !t
            %z = call @f{i}(%y) : (!t) -> !t
            return %z : !t }}"""
    return text


def nested_functions(depth, calls):
    """In ONNX: each function calls the one before it `calls` times."""
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    nodes, functions = [helper.make_node("Neg", ["v0"], [f"v{calls}"])], []
    for i in range(depth):
        functions.append(helper.make_function("own", f"f{i}", ["v0"], [f"v{calls}"], nodes, opsets))
        nodes = [
            helper.make_node(f"f{i}", [f"v{j}"], [f"v{j + 1}"], domain="own") for j in range(calls)
        ]
    model = onnx.load_from_string(model_of(nodes, ["v0"], [1]))
    model.functions.extend(functions)
    return model.SerializeToString()


def concat_of_own_sizes(count):
    names = [f"x{i}" for i in range(count)]
    return model_of([helper.make_node("Concat", names, ["y"], axis=0)], names, [None])


def of_shape(shape):
    return (
        f"func.func @main(%x: tensor<{shape}>) -> tensor<{shape}> {{ return %x : tensor<{shape}> }}"
    )


PAST_LIMITS = {
    "brackets": (lambda: "func.func @f() attributes {a = " + "[" * 10**6, "nest more than 256"),
    "types": (lambda: "func.func @f(%x: " + "tuple<() -> " * 10**5, "nest more than 256"),
    "regions": (lambda: "module {\n" * 10**5, ":257: error: brackets nest"),
    "branches": (lambda: nested_branches(33), "nest more than 32"),
    "ops": (lambda: doubling_calls(10, 2000), "more than 1000000 ops"),
    "calls": (lambda: doubling_calls(17, 1), "more than 100000 calls"),
    "MLIR depth": (
        lambda: re.sub(r"%z = call .*", "%z = arith.negf %y : !t", doubling_calls(65, 1)),
        "within 64 levels",
    ),
    "ONNX depth": (lambda: nested_functions(66, 1), "64"),
    "nodes": (lambda: nested_functions(2, 1001), "1000000"),
    "MLIR rank": (lambda: of_shape("1x" * 25 + "f32"), "at most 24 axes"),
    "ONNX rank": (lambda: parse(f"(float{[1] * 33} x) => (float[] y) {{y = Neg(x)}}"), "is 32"),
    "formula": (lambda: concat_of_own_sizes(129), "too long a formula"),
    "bytes": (lambda: of_shape("4294967296x4294967296xf32"), "does not fit in 64 bits"),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_past_a_limit_is_a_message(limit):
    make, message = PAST_LIMITS[limit]
    with pytest.raises(fusec.Error, match=message):
        fusec.compile(make())


def test_brackets_in_strings_and_comments_do_not_nest():
    noise = "([{<" * 300
    text = function([f'%y = arith.negf %v0 : !t loc("\\"{noise}") // {noise}'])
    assert fusec.compile(text)(np.float32([1]))[0] == -1


def test_a_host_survives_running_out_of_memory():
    call, compiling = in_fresh_process("run_out_of_memory").splitlines()
    assert "out of memory: cannot allocate 4294967296 bytes" in call
    assert "out of memory: compiling needs" in compiling


@pytest.mark.parametrize("what", ["model", "input"])
def test_a_pipe_with_more_than_memory_holds(what):
    arguments = "/dev/stdin" if what == "model" else '"$1" --input 0=/dev/stdin'
    script = f'ulimit -v 600000; "$0" run {arguments} < /dev/zero'
    command = ["sh", "-c", script, COMMAND, ROOT / "examples" / "mlp.mlir"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "out of memory" in result.stderr) == (1, True)


@pytest.mark.parametrize("stencil", [False, True], ids=["mlir", "stencil"])
def test_any_limit_on_address_space_gives_a_result_or_a_message(stencil, tmp_path):
    model = ROOT / "examples" / "mlp.mlir"
    if stencil:
        (model := tmp_path / "stencil.onnx").write_bytes(stencil_model())

    def under(megabytes, *arguments):
        command = ["prlimit", f"--as={megabytes << 20}", COMMAND, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    # Below this, the loader cannot map the library.
    least = next(size for size in range(64, 1024, 16) if under(size, "--version").returncode == 0)
    statuses = set()
    for megabytes in range(least, least + (700 if stencil else 300), 2 if FULL else 37):
        result = under(megabytes, "run", model, "--no-cache")
        assert result.returncode == 0 or "out of memory" in result.stderr, (megabytes, result)
        statuses.add(result.returncode)
    assert statuses == {0, 1}
