"""Softmax, variance and argmax of rows so long that dependent reductions share a sweep."""

import fusec
import numpy as np
import pytest

NAMES = {np.float16: "f16", np.float32: "f32", np.float64: "f64", np.int8: "i8", np.bool_: "i1"}
# Too long for a GPU's shared memory, along a row and across rows.
LENGTHS = {1: 24_700, 0: 1_501}


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def composite(name, x, axis, flags=""):
    element = NAMES[x.dtype.type]
    source, kept = tensor(x.shape, element), [x.shape[1 - axis]]
    if name.startswith("arg"):
        options, result = f"axis = {axis}{flags}", tensor(kept, "i64")
    else:
        options = f"axes = array<i64: {axis}>{flags}"
        result = tensor(kept, element) if name in ("variance", "logsumexp") else source
    return f"""func.func @f(%x: {source}) -> {result} {{
      %y = fuse.composite "{name}"(%x) {{{options}}} : ({source}) -> {result}
      return %y : {result}
    }}"""


def run(name, rows, axis, flags=""):
    """One result for each of `rows`, which lie along `axis`. The interpreter must agree."""
    x = np.ascontiguousarray(rows if axis == 1 else rows.T)
    program = fusec.compile(composite(name, x, axis, flags), "cuda-sim")
    (kernel,) = program.explain()["kernels"]
    assert "split" in kernel["variants"][0]
    program.verify(x)
    (y,) = program(x)
    return y if axis == 1 else y.T


def noise(length, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(length).astype(dtype)


def changed(row, **places):
    row = row.copy()
    for place, value in places.items():
        row[{"first": 0, "middle": len(row) // 2, "last": -1}[place]] = value
    return row


def special_rows(length, dtype):
    x = noise(length, dtype)
    masked = np.full(length, -np.inf, dtype)
    return [
        x,
        masked,
        changed(masked, last=3),
        changed(masked, middle=np.nan),
        changed(x, first=np.nan, last=np.nan),
        changed(x, first=-np.inf),
        changed(x, middle=np.inf, last=np.inf),
        changed(x, first=np.inf, last=-np.inf),
    ]


@pytest.mark.parametrize(
    ("name", "axis", "dtype"),
    [
        ("softmax", 0, np.float32),
        ("safe_softmax", 0, np.float32),
        ("log_softmax", 0, np.float64),
        ("logsumexp", 1, np.float32),
    ],
)
def test_sums_of_exponentials(name, axis, dtype):
    length, largest = LENGTHS[axis], np.finfo(dtype).max
    x = noise(length, dtype)
    rising = np.arange(length, dtype=dtype)
    rows = [
        *special_rows(length, dtype),
        rising / length / 100,
        rising,
        x + dtype(1e6),
        changed(x, first=-largest, last=largest),
    ]
    y = run(name, np.stack(rows), axis)
    all_masked, one_unmasked = y[1], y[2]
    if name == "logsumexp":
        assert (all_masked, one_unmasked, y[6]) == (-np.inf, 3, np.inf)
    else:
        assert (all_masked == 0).all() if name == "safe_softmax" else np.isnan(all_masked).all()
        assert one_unmasked[-1] == (0 if name == "log_softmax" else 1)


@pytest.mark.parametrize(("axis", "dtype"), [(1, np.float32), (0, np.float32), (0, np.float64)])
def test_variance(axis, dtype):
    length, info = LENGTHS[axis], np.finfo(dtype)
    x = noise(length, dtype)
    halves = np.where(np.arange(length) < length // 2, x, x + 8)
    hard = [
        x * 64 + 1 / info.eps,
        changed(halves, first=1e3),
        np.arange(length, dtype=dtype),
        # The squares fit, but not their sum.
        x * (np.sqrt(info.max) / 8),
        # One square does not fit, but the mean does.
        changed(x, middle=np.sqrt(info.max) * 4),
    ]
    constant = [np.full(length, value, dtype) for value in (0.1, -1e30, info.max)]
    too_wide = changed(x, first=info.max, middle=-info.max)
    y = run("variance", np.stack([*hard, *constant, too_wide, *special_rows(length, dtype)]), axis)
    expected = np.stack(hard).astype(np.longdouble).var(axis=1)
    # The graph measures from a mean that is rounded, here by up to half a unit.
    np.testing.assert_allclose(y[0], expected[0], rtol=0, atol=0.26)
    np.testing.assert_allclose(y[1:5], expected[1:], rtol=16 * info.eps)
    assert y[5:8].tolist() == [0, 0, 0]
    assert y[8] == np.inf
    assert np.isnan(y[10:]).all()


def test_layer_norm_of_equal_values_is_zero():
    rows = np.stack([np.full(LENGTHS[1], 0.1, np.float32), noise(LENGTHS[1], np.float32) + 1e4])
    y = run("layer_norm", rows, 1, ", epsilon = 1.0e-5")
    assert not y[0].any()
    assert y[1].std() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "flags", "axis", "dtype"),
    [
        ("argmax", "", 1, np.float32),
        ("argmin", ", last", 0, np.float64),
        ("argmax", ", last", 0, np.float16),
    ],
)
def test_ties_and_nan_in_argmax(name, flags, axis, dtype):
    length = LENGTHS[axis] * (1 if axis else 3)
    x = noise(length, dtype)
    zeros = np.copysign(np.zeros_like(x), x)
    rows = np.stack([*special_rows(length, dtype), -np.full_like(x, -np.inf), x.round(), zeros])
    find = getattr(np, name)
    expected = length - 1 - find(rows[:, ::-1], axis=1) if flags else find(rows, axis=1)
    assert run(name, rows, axis, flags).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "flags", "dtype"),
    [("argmax", "", np.int8), ("argmin", ", unsigned", np.int8), ("argmax", "", np.bool_)],
)
def test_argmax_of_integers(name, flags, dtype):
    rows = np.random.default_rng(0).integers(-128, 128, (17, 8001)).astype(np.int8)
    rows[:3] = [[-128], [-1], [127]]
    rows = rows > 125 if dtype is np.bool_ else rows
    expected = getattr(np, name)(rows.view(np.uint8) if flags else rows, axis=1)
    assert run(name, rows, 0, flags).tolist() == expected.tolist()


def test_squares_around_any_value_keep_their_infinities():
    program = fusec.compile(
        """!t = tensor<1501x24xf32>
        !r = tensor<24xf32>
        func.func @f(%x: !t) -> !r {
          %top = fuse.reduce max %x [0] : !t -> !r
          %tops = fuse.view %top (i, j) -> (j) : !r -> !t
          %d = arith.subf %x, %tops : !t
          %square = arith.mulf %d, %d : !t
          %y = fuse.reduce sum %square [0] : !t -> !r
          return %y : !r
        }""",
        "cuda-sim",
    )
    x = np.ascontiguousarray(np.stack(special_rows(1501, np.float32) * 3).T)
    program.verify(x)
    with np.errstate(invalid="ignore"):
        expected = np.square(x - x.max(axis=0), dtype=np.float64).sum(axis=0)
    np.testing.assert_allclose(program(x)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["logsumexp", "variance"])
@pytest.mark.parametrize(("rows", "length"), [(128, 8_301), (3, 0), (3, 1)])
def test_whole_rows_in_chunks_and_empty_rows(name, rows, length):
    # Nothing of these rows is worth keeping, and the odd index rules out the schedules for short
    # ones. So one pass serves any length.
    program = fusec.compile(
        f"""!t = tensor<{rows}x?xf32, #fuse.sizes<n>>
        !r = tensor<{rows}xf32>
        !v = tensor<?xf32, #fuse.sizes<n>>
        func.func @f(%v: !v, %scale: !r) -> !r {{
          %a = fuse.view %v (i, j) -> (j) : !v -> !t
          %b = fuse.view %scale (i, j) -> (((i * 3000000019) floordiv 7) mod {rows}) : !r -> !t
          %x = arith.mulf %a, %b : !t
          %y = fuse.composite "{name}"(%x) {{axes = array<i64: 1>}} : (!t) -> !r
          return %y : !r
        }}""",
        "cuda-sim",
    )
    (kernel,) = program.explain()["kernels"]
    assert not any("keep" in variant or "shared" in variant for variant in kernel["variants"])
    program.verify(np.sort(noise(length, np.float32)), noise(rows, np.float32, seed=1))


@pytest.mark.parametrize(
    ("name", "flags", "reads"),
    [
        ("argmax", "", 1),
        ("variance", "", 1),
        ("logsumexp", "", 1),
        ("softmax", "", 2),
        ("layer_norm", ", epsilon = 1.0e-5", 2),
    ],
)
def test_a_long_row_is_read_once_for_its_statistics(name, flags, reads):
    x = noise((1, 32_768), np.float32)
    (kernel,) = fusec.compile(composite(name, x, 1, flags), "cuda-sim").bench(x)["kernels"]
    assert kernel["traffic_bytes"] <= 1.1 * (kernel["bytes"] + (reads - 1) * x.nbytes)


def test_a_softmax_that_is_written_out_stores_its_weights_and_works_in_place():
    program = fusec.compile(
        """!t = tensor<1501x24xf32>
        !r = tensor<24xf32>
        func.func @f(%x: !t) -> (!t {fuse.into = 0}, !t) {
          %top = fuse.reduce max %x [0] : !t -> !r
          %tops = fuse.view %top (i, j) -> (j) : !r -> !t
          %d = arith.subf %x, %tops : !t
          %weights = math.exp %d : !t
          %total = fuse.reduce sum %weights [0] : !t -> !r
          %totals = fuse.view %total (i, j) -> (j) : !r -> !t
          %y = arith.divf %weights, %totals : !t
          return %y, %weights : !t, !t
        }""",
        "cuda-sim",
    )
    assert program.text("ptx").count(".entry") == 2
    program.verify(noise((1501, 24), np.float32))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("argmax", lambda x: x.argmax(axis=1)),
        ("variance", lambda x: x.var(axis=1)),
        ("logsumexp", lambda x: np.logaddexp.reduce(x, axis=1)),
    ],
)
def test_a_cpu_takes_one_pass_beyond_its_cache_with_any_threads(name, reference):
    length = 800_003
    x = noise(length, np.float32)
    rising = np.arange(length, dtype=np.float32) / length
    rows = np.stack([*special_rows(length, np.float32), x * 64 + 1e6, x * 0 + 0.1, rising])
    programs = [
        fusec.compile(composite(name, rows, 1), cpu="x86-64-v3", threads=threads)
        for threads in (1, 3)
    ]
    # One phase sweeps the pieces, and one merges them.
    assert programs[0].text("llvm").count("define ") == 2
    (y,), (other,) = (program(rows) for program in programs)
    np.testing.assert_array_equal(y, other)
    with np.errstate(invalid="ignore"):
        expected = reference(rows.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=0 if name == "argmax" else 1e-6)


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"cpu": "x86-64-v3"}, (2, 5_000_000)), ({"target": "cuda-sim"}, (2, 70_000))],
)
def test_it_can_be_switched_off(options, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    for disable in ("", "one-pass"):
        program = fusec.compile(composite("variance", x, 1), disable=disable, **options)
        assert ("one_pass" in program.text("fused")) == (not disable)
        np.testing.assert_allclose(program(x)[0], x.astype(np.float64).var(axis=1), rtol=1e-5)
