"""Builds an ONNX graph node by node, and has ONNX Runtime compute each node as it is added.

A tolerance is measured, not chosen. Beside the nominal run there are a few trials, in which each op
that is not correctly rounded has its operands and results nudged by NUDGE. How far a result moves
shows what rounding can do to that very element, so an outlier excuses only what depends on it. A
node at which a trial changes an integer, a NaN or an infinity has no one right answer, and is
dropped.

f16 and bf16 are held in f32 between nodes, as docs/numerics.md has it.
"""

import contextlib
import functools
import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
BOOL, I32, I64 = map(np.dtype, (bool, np.int32, np.int64))
FLOATS = (F16, BF16, F32, F64)
SMALL_INTEGERS = [np.dtype(getattr(ml_dtypes, name)) for name in ("int4", "uint4", "int2", "uint2")]
FLOAT8 = [np.dtype(f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
FLOAT4, POWERS = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e8m0fnu)
# ONNX Runtime takes these from no NumPy array.
STORAGE_TYPES = (*SMALL_INTEGERS, *FLOAT8, FLOAT4, POWERS)
I8, U8 = np.dtype(np.int8), np.dtype(np.uint8)
CONTRIB = "com.microsoft"
# These may round their operands of bf16, which other ops get in f32.
PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
PRODUCTS += ("FusedConv", "FusedGemm", "FusedMatMul")
# In units of the type's epsilon: 8 times the 4 ulp of an elementary function.
NUDGE = 32
TRIALS = 5
# Nudges of random signs may cancel in part. That all trials do so this far has odds of about 1e-9.
MARGIN = 8
MOST_ELEMENTS = 12_000

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4
REFUSALS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)


def wrap(graph, opset):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@functools.cache
def newest_opset():
    """ONNX Runtime's."""
    graph = onnx.parser.parse_graph("g (float x) => (float y) { y = Neg(x) }")
    for opset in range(onnx.defs.onnx_opset_version(), 21, -1):
        with contextlib.suppress(*REFUSALS):
            onnxruntime.InferenceSession(wrap(graph, opset).SerializeToString(), OPTIONS)
            return opset
    return 21


class Unfit(Exception):
    """The node is invalid, ONNX Runtime lacks it, or its result is not settled."""


def need(condition):
    if not condition:
        raise Unfit


def held(dtype):
    return F32 if dtype in (F16, BF16) else dtype


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    # For each call, the nominal array, and then those of the trials unless it is exact.
    calls: list
    is_constant: bool = False
    # What an op that computes reads in place of this result of a Cast.
    unrounded: "Value | None" = None

    @property
    def shapes(self):
        return [runs[0].shape for runs in self.calls]

    @property
    def dims(self):
        """For each axis, its size in each call."""
        return list(zip(*self.shapes, strict=True))

    @property
    def rank(self):
        return self.calls[0][0].ndim

    @property
    def is_float(self):
        return self.dtype in FLOATS

    def everywhere(self, test):
        source = self.unrounded or self
        return all(np.all(test(run)) for v in (self, source) for runs in v.calls for run in runs)

    def bounds(self, call):
        """The least and the greatest right result, in the value's own type."""
        nominal, *trials = self.calls[call]
        if not trials or not self.is_float:
            return nominal.astype(self.dtype), nominal.astype(self.dtype)
        reach = MARGIN * np.max([abs(trial - nominal) for trial in trials], axis=0)
        reach = np.where(np.isfinite(nominal), reach + np.finfo(nominal.dtype).tiny, 0)
        return (nominal - reach).astype(self.dtype), (nominal + reach).astype(self.dtype)


def flipped(array):
    """Levels of i8 as those of u8 that are 128 higher, and the reverse."""
    return np.asarray(array.view(U8) ^ 128).view(U8 if array.dtype == I8 else I8)


def is_settled(runs):
    def outline(array):
        if array.dtype in STORAGE_TYPES:
            return array.astype(F32)
        return np.where(np.isfinite(array), 0, array) if array.dtype.kind == "f" else array

    first = outline(runs[0])
    return all(np.array_equal(first, outline(run), equal_nan=True) for run in runs[1:])


def names_read_by(nodes):
    """Their bodies count too."""
    names = {name for node in nodes for name in node.input}
    return names.union(*(names_read_by(a.g.node) for node in nodes for a in node.attribute))


class Graph(random.Random):
    """A graph in the making, and the source of its random choices."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = min(self.choice([*range(9, 29), *range(18, 29)]), newest_opset())
        self.call_count = self.choice([1, 1, 2])
        self.planted = self.choice(
            [[], [], [np.nan], [np.inf, -np.inf], [3e4, -1e9], [np.nan, np.inf, -3e4, 1e-7]]
        )
        self.inputs, self.constants, self.nodes, self.values = [], [], [], []
        self.count = 0

    def chance(self, odds=0.5):
        return self.random() < odds

    def fresh_name(self):
        self.count += 1
        return f"v{self.count}"

    def fixed(self, *sizes):
        return [(size,) * self.call_count for size in sizes]

    def dim(self, least=1):
        sizes = [1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17, 35]
        sizes += self.choice([[], [], [], [0], [64, 70], [130, 515]])
        sizes = [size for size in sizes if size >= least]
        if self.chance():
            return self.fixed(self.choice(sizes))[0]
        return tuple(self.choices(sizes, k=self.call_count))

    def data(self, shape, dtype, plant=True):
        if dtype not in FLOATS:
            high = 2 if dtype == BOOL else self.choice([4, 10, 100])
            return self.numbers.integers(-high if dtype.kind == "i" else 0, high, shape, dtype)
        array = np.array(self.numbers.standard_normal(shape) * self.choice([1, 1, 4]))
        if self.chance(0.15):
            array = np.array(array.round())
        for special in self.planted if plant and array.size else []:
            if self.chance(0.7):
                array.flat[self.randrange(array.size)] = special
        return array.astype(dtype)

    def input(self, dims, dtype, make=None):
        """`make` takes the number of the call and the shape, and gives the array."""
        shapes = [tuple(dim[call] for dim in dims) for call in range(self.call_count)]
        need(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        make = make or (lambda _, shape: self.data(shape, dtype))
        arrays = [np.asarray(make(*each)).astype(dtype) for each in enumerate(shapes)]
        value = Value(self.fresh_name(), dtype, [[a.astype(held(dtype))] for a in arrays])
        names = [
            "n" + "_".join(map(str, dim)) if len(set(dim)) > 1 or self.chance(0.2) else dim[0]
            for dim in dims
        ]
        self.inputs.append((helper.make_tensor_value_info(value.name, code(dtype), names), arrays))
        return value

    def constant(self, array, dtype=I64):
        array = np.asarray(array).astype(dtype)
        calls = [[array.astype(held(dtype))]] * self.call_count
        value = Value(self.fresh_name(), dtype, calls, is_constant=True)
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def tensor(self, dims, dtype):
        """A value of these sizes: an earlier one, a weight or a new input."""
        earlier = [v for v in self.values if v.dtype == dtype and v.dims == list(dims)]
        if earlier and self.chance(0.6):
            return self.choice(earlier)
        if all(len(set(dim)) == 1 for dim in dims) and self.chance(0.6):
            shape = [dim[0] for dim in dims]
            need(math.prod(shape) <= MOST_ELEMENTS)
            return self.constant(self.data(shape, dtype, plant=self.chance(0.1)), dtype)
        return self.input(dims, dtype)

    def session(self, node, operands, *, by_onnx=False, unsigned=False):
        """Runs one node of ONNX Runtime or of ONNX's reference, on a list of arrays."""
        stored = {v.name for v in operands if v.dtype in STORAGE_TYPES and not by_onnx}
        fed = {v.name: v for v in operands if v.name not in stored}
        types = {k: U8 if unsigned and v.dtype == I8 else held(v.dtype) for k, v in fed.items()}
        sizes = {k: v.shapes[0] if v.is_constant else [None] * v.rank for k, v in fed.items()}
        ports = [helper.make_tensor_value_info(k, code(types[k]), sizes[k]) for k in fed]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output]
        weights = [constant for constant in self.constants if constant.name in stored]
        model = wrap(helper.make_graph([node], "node", ports, results, weights), self.opset)
        if by_onnx:
            session = onnx.reference.ReferenceEvaluator(model)
        else:
            session = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS)

        def run(arrays):
            given = {v.name: a for v, a in zip(operands, arrays, strict=True) if v.name in fed}
            if unsigned:
                given = {k: flipped(a) if a.dtype == I8 else a for k, a in given.items()}
            return session.run(None, given)

        return run

    def nudged(self, arrays, floor=0.0):
        """The last trial goes against the first, so that one of them crosses any near threshold."""
        first = arrays[0]
        if first.dtype not in FLOATS:
            return arrays
        signs = self.numbers.uniform(0.5, 1, (TRIALS, *first.shape))
        signs *= self.numbers.choice([-1, 1], signs.shape)
        signs[-1] = -signs[0]
        trials = np.stack(arrays[1:])
        steps = NUDGE * np.finfo(first.dtype).eps * signs * (abs(trials) + floor)
        moved = np.where(np.isfinite(trials), trials + steps, trials).astype(first.dtype)
        return [first, *(np.asarray(trial) for trial in moved)]

    def roughened(self, arrays):
        """Moves the trials by as much as a rounding to bf16 can, and the last one as it does."""
        first, *trials = arrays
        if first.dtype != F32:
            return arrays
        signs = self.numbers.choice([-1, 1], (TRIALS, *first.shape))
        moved = [np.asarray(t * (1 + 2.0**-9 * s), F32) for t, s in zip(trials, signs, strict=True)]
        return [first, *moved[:-1], trials[-1].astype(BF16).astype(F32)]

    def add(self, op, *inputs, outputs=1, captures=(), **settings):
        """Adds a node, and gives its first result. An input may be None. The settings are its
        attributes, and these:

        floor     The op is not correctly rounded, and errs like a result at least this large.
        moves     It only moves elements.
        jumps     Its floats are discrete, like integers.
        reference Takes ONNX Runtime's node and the arrays, and gives the results in its place.
        dtype     The type of the first result, if that is f16 or bf16 and no operand's.
        shaken    Constants that the trials nudge too.
        by_onnx   ONNX's reference runs it, which takes the storage types.
        unsigned  ONNX Runtime gets u8 for i8, since it multiplies only those exactly on every CPU.
        """
        how = {key: settings.pop(key, False) for key in ("by_onnx", "unsigned")}
        shaken = settings.pop("shaken", ())
        floor, reference = settings.pop("floor", None), settings.pop("reference", None)
        moves, jumps = settings.pop("moves", False), settings.pop("jumps", False)
        operands = [*filter(None, inputs), *captures]
        narrow = settings.pop("dtype", None) or next((v.dtype for v in operands if v.is_float), F32)
        names = [self.fresh_name() for _ in range(outputs)]
        node = helper.make_node(op, [v.name if v else "" for v in inputs], names, **settings)
        read = operands if moves else [v.unrounded or v for v in operands]
        rounds = op in PRODUCTS and narrow == BF16
        try:
            run = self.session(node, operands, **how)
            compute = (lambda arrays: reference(run, *arrays)) if reference else run
            calls = [
                self.trials(compute, read, call, floor, shaken, rounds)
                for call in range(self.call_count)
            ]
        except REFUSALS as error:
            raise Unfit from error
        results = []
        for name, runs in zip(names, zip(*calls, strict=True), strict=True):
            need(all(each[0].size <= MOST_ELEMENTS and is_settled(each) for each in runs))
            need(not jumps or all(np.array_equal(r[0], t, True) for r in runs for t in r[1:]))
            dtype = runs[0][0].dtype
            results.append(Value(name, narrow if dtype == held(narrow) else dtype, list(runs)))
        # After an op that does nothing, a Cast's result may count as read directly, or not.
        casts = [v for v in operands if v.unrounded and moves and op != "Cast"]
        need(all(a.shapes[i] != b.shapes[i] for a in casts for b in results for i in (0, -1)))
        self.nodes.append(node)
        self.values += results
        return results[0]

    def trials(self, compute, operands, call, floor, shaken, rounds_to_bf16):
        """For each result, its runs."""
        is_exact = floor is None and all(len(v.calls[call]) == 1 for v in operands)
        count = 1 if is_exact else 1 + TRIALS
        columns = [(v.calls[call] * count)[:count] for v in operands]
        if floor is not None:
            columns = [
                column if v.is_constant and v not in shaken else self.nudged(column)
                for v, column in zip(operands, columns, strict=True)
            ]
        if rounds_to_bf16:
            columns = [self.roughened(column) for column in columns]
        rows = [compute(arrays) for arrays in zip(*columns, strict=True)]
        results = [list(map(np.asarray, runs)) for runs in zip(*rows, strict=True)]
        need(all(run.shape == runs[0].shape for runs in results for run in runs))
        return results if floor is None else [self.nudged(runs, floor) for runs in results]

    def finish(self):
        """The model, the inputs of each call, and the values that are its outputs."""
        used = {name for node in self.nodes for name in node.input}
        outputs = [v for v in self.values if v.name not in used or self.chance(0.1)]
        ports = [
            helper.make_tensor_value_info(v.name, code(v.dtype), [None] * v.rank) for v in outputs
        ]
        used |= names_read_by(self.nodes)
        inputs = [(port, arrays) for port, arrays in self.inputs if port.name in used]
        constants = [constant for constant in self.constants if constant.name in used]
        graph = helper.make_graph(self.nodes, "graph", [p for p, _ in inputs], ports, constants)
        calls = [[arrays[call] for _, arrays in inputs] for call in range(self.call_count)]
        return wrap(graph, self.opset), calls, outputs
