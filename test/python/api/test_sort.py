"""`fuse.sort` against NumPy's stable sort, in each of its schedules."""

import fusec
import ml_dtypes
import numpy as np
import pytest
from suite import FULL

ELEMENTS = {
    np.float16: "f16",
    ml_dtypes.bfloat16: "bf16",
    np.float32: "f32",
    np.float64: "f64",
    np.bool_: "i1",
    np.int8: "i8",
    np.uint8: "i8",
    np.int16: "i16",
    np.int32: "i32",
    np.uint32: "i32",
    np.int64: "i64",
    np.uint64: "i64",
}
TARGETS = ["cpu", "cuda-sim"]


def tensor(shape, element):
    names = ", ".join(size for size in shape if isinstance(size, str))
    sizes = "".join("?x" if isinstance(size, str) else f"{size}x" for size in shape)
    return f"tensor<{sizes}{element}{f', #fuse.sizes<{names}>' if names else ''}>"


def graph(dtype, shape, axis, count, *, descending=False):
    """A count that is a symbol comes from the length of a second argument."""
    is_unsigned = np.dtype(dtype).kind in "ub"
    source = tensor(shape, ELEMENTS[dtype])
    result = tensor([*shape[:axis], count, *shape[axis + 1 :]], "i64")
    mark = " {fuse.unsigned}" if np.dtype(dtype).kind == "u" else ""
    second = f", %k: {tensor(['k'], 'i8')}" if count == "k" else ""
    flags = "descending " * descending + "unsigned " * is_unsigned
    return f"""func.func @f(%x: {source}{mark}{second}) -> {result} {{
      %y = fuse.sort {flags}%x [{axis}] : {source} -> {result}
      return %y : {result}
    }}"""


def data(dtype, shape):
    """Any bits, with many ties and the ends of the type's range."""
    random = np.random.default_rng(0)
    if dtype == np.bool_:
        return random.random(shape) < 0.5
    x = random.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]
    if np.dtype(dtype).kind in "iu":
        special = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        special = [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan, -np.nan]
    ties = np.array(special, dtype)[random.integers(len(special), size=shape)]
    return np.where(random.random(shape) < 0.2, ties, x)


def expected(x, axis, count, *, descending=False):
    with np.errstate(invalid="ignore"):
        wide = x if x.dtype.kind in "iub" else x.astype(np.float64)
    ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if descending else ranks, axis, kind="stable")
    return order.take(range(count), axis)


def check(dtype, shape, axis, count, target="cpu", *, descending=False, **options):
    x = data(dtype, shape)
    text = graph(dtype, shape, axis, count, descending=descending)
    program = fusec.compile(text, target, **options)
    np.testing.assert_array_equal(program(x)[0], expected(x, axis, count, descending=descending))
    return program, x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("number", "dtype"), [*enumerate(ELEMENTS)])
def test_every_type(number, dtype, target):
    program, x = check(dtype, (2, 203), 1, 203, target, descending=number % 2 == 1)
    program.verify(x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [
        ((700, 1), 1, 1),
        ((700, 3), 1, 3),
        ((150, 8), 1, 2),
        ((3, 19, 70), 1, 19),
        ((5, 64), 1, 33),
        ((300, 3), 0, 7),
        ((2, 5000), 1, 1),
        ((0, 9), 1, 4),
        ((3, 0), 1, 0),
    ],
)
def test_known_sizes(shape, axis, count, target):
    check(np.float32, shape, axis, count, target, descending=True)


@pytest.mark.parametrize(
    ("dtype", "target", "cpu"),
    [
        (np.float32, "cpu", "native"),
        (np.float64, "cpu", "native"),
        (np.int32, "cpu", "x86-64-v3"),
        (np.int64, "cpu", "x86-64"),
        (np.float32, "cuda-sim", "native"),
        (np.int64, "cuda-sim", "native"),
    ],
)
def test_symbolic_sizes(dtype, target, cpu):
    program = fusec.compile(graph(dtype, ["m", "n"], 1, "k"), target, cpu=cpu)
    sizes = [(0, 5, 2), (2, 0, 0), (2, 5, 0), (1, 1, 1), (300, 7, 5), (3, 65, 65), (2, 1000, 22)]
    sizes += [(2, 2049, 2049), (1, 17_000, 300)]
    if target == "cpu":
        sizes += [(2, 40_001, 40_001), (1, 33_000, 4_200), (1, 1_100_000, 3)]
    if FULL:
        sizes += [(33, n, k) for n in range(1, 140) for k in (1, (n + 1) // 2, n)]
    for rows, length, count in sizes:
        x = data(dtype, (rows, length))
        (got,) = program(x, np.empty(count, np.int8))
        np.testing.assert_array_equal(got, expected(x, 1, count))


def test_the_best_of_rows_in_order():
    """Each element of the first row beats all before it, and none of the others does."""
    x = np.float32([np.arange(3000), -np.arange(3000), np.zeros(3000), np.full(3000, -np.inf)])
    (got,) = fusec.compile(graph(np.float32, x.shape, 1, 40, descending=True))(x)
    np.testing.assert_array_equal(got, expected(x, 1, 40, descending=True))


def test_more_positions_than_elements():
    program = fusec.compile(graph(np.float32, ["n"], 0, "k"))
    with pytest.raises(fusec.Error, match="a sort cannot give k of n positions"):
        program(np.zeros(3, np.float32), np.empty(4, np.int8))


@pytest.mark.parametrize("target", TARGETS)
def test_keys_are_made_in_the_sort(target):
    text = """func.func @f(%x: tensor<4x50x3xf32>) -> tensor<4x9xi64> {
      %rows = fuse.view %x (i, j) -> (i, j floordiv 3, 2 - j mod 3)
          : tensor<4x50x3xf32> -> tensor<4x150xf32>
      %keys = math.absf %rows : tensor<4x150xf32>
      %y = fuse.sort %keys [1] : tensor<4x150xf32> -> tensor<4x9xi64>
      return %y : tensor<4x9xi64>
    }"""
    program = fusec.compile(text, target)
    assert [kernel["kind"] for kernel in program.explain()["kernels"]] == ["sort"]
    x = data(np.float32, (4, 50, 3))
    np.testing.assert_array_equal(program(x)[0], expected(abs(x[..., ::-1]).reshape(4, 150), 1, 9))


def test_verify_allows_for_inexact_keys():
    """Where `exp` may round two neighbours either way, so may the sort."""
    text = """func.func @f(%x: tensor<500xf32>) -> tensor<500xi64> {
      %keys = math.exp %x : tensor<500xf32>
      %y = fuse.sort %keys [0] : tensor<500xf32> -> tensor<500xi64>
      return %y : tensor<500xi64>
    }"""
    x = np.random.default_rng(0).normal(size=500).astype(np.float32)
    x[:100] = 0.3 + x[:100] * 1e-6
    program = fusec.compile(text)
    program.verify(x)
    np.testing.assert_allclose(x[program(x)[0]], np.sort(x), atol=1e-6)
