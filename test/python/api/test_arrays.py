"""NumPy, PyTorch and JAX arrays, in and out."""

import array
import functools
import gc
import sys
import tracemalloc

import fusec
import ml_dtypes
import numpy as np
import pytest
import torch

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", *INTEGERS]


@functools.cache
def transpose(dtype="float32"):
    element = (
        "i1" if dtype == "bool" else dtype.replace("float", "f").replace("int", "i").lstrip("u")
    )
    unsigned = "{fuse.unsigned}" if dtype.startswith("u") else ""
    return fusec.compile(f"""
        !in = tensor<?x?x{element}, #fuse.sizes<m, n>>
        !out = tensor<?x?x{element}, #fuse.sizes<n, m>>
        func.func @main(%x: !in {unsigned}) -> (!out {unsigned}) {{
          %t = fuse.view %x (i, j) -> (j, i) : !in -> !out
          return %t : !out
        }}""")


@functools.cache
def scalar(element, **options):
    tensor = f"tensor<{element}>"
    return fusec.compile(
        f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}", **options
    )


def grid(dtype="float32"):
    return np.arange(24).reshape(4, 6).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype):
    program = transpose(dtype)
    assert program.inputs[0].dtype == dtype
    (result,) = program(grid(dtype))
    assert result.dtype == grid(dtype).dtype and result.flags.writeable
    assert (result == grid(dtype).T).all()

    tensor = torch.from_numpy(grid()).to(getattr(torch, dtype))
    torch.testing.assert_close(program(tensor), [tensor.T], rtol=0, atol=0)


def unaligned():
    bytes_ = np.zeros(grid().nbytes + 1, np.uint8)
    view = bytes_[1:].view(np.float32).reshape(4, 6)
    view[:] = grid()
    return view


def field():
    records = np.zeros((4, 6), [("value", "f4"), ("flag", "u1")])
    records["value"] = grid()
    return records["value"]


NUMPY_LAYOUTS = {
    "fortran": lambda: np.asfortranarray(grid()),
    "sliced": lambda: grid()[1:, ::2],
    "reversed": lambda: grid()[::-1, ::-1],
    "broadcast and read-only": lambda: np.broadcast_to(grid()[0], (5, 6)),
    "empty": lambda: grid()[:0],
    "big-endian": lambda: grid().astype(">f4"),
    "unaligned": unaligned,
    "field": field,
    "subclass": lambda: grid().view(np.recarray),
    "buffer": lambda: memoryview(array.array("f", range(6))).cast("B").cast("f", (2, 3)),
}


@pytest.mark.parametrize("layout", NUMPY_LAYOUTS)
def test_numpy_layouts(layout):
    value = NUMPY_LAYOUTS[layout]()
    (result,) = transpose()(value)
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, np.asarray(value).T)


class Subclass(torch.Tensor):
    pass


TORCH_LAYOUTS = {
    "transposed": lambda t: t.T,
    "offset": lambda t: t[1:, 1::2],
    "expanded": lambda t: t[0].expand(5, 6),
    "empty": lambda t: t[:0],
    "parameter": torch.nn.Parameter,
    "negated": lambda t: torch.complex(t, t).conj().imag,
    "subclass": lambda t: t.as_subclass(Subclass),
}


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_torch_layouts(layout):
    tensor = TORCH_LAYOUTS[layout](torch.from_numpy(grid()))
    # A process's first tensor takes another way than the later ones.
    for _ in range(2):
        (result,) = transpose()(tensor)
        assert type(result) is torch.Tensor
        assert result.tolist() == tensor.T.tolist()


@pytest.mark.parametrize(
    "make", [lambda t: t.to("meta"), lambda t: t.to_sparse(), lambda t: t + 1j]
)
def test_refuses_tensors_that_it_cannot_read(make):
    transpose()(torch.ones(2, 2))
    with pytest.raises((TypeError, fusec.Error), match="input 'arg0'"):
        transpose()(make(torch.ones(2, 2)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int32"])
def test_jax(dtype):
    import jax

    (result,) = transpose(dtype)(jax.numpy.asarray(grid(dtype)))
    assert isinstance(result, jax.Array) and result.dtype == dtype
    assert (np.asarray(result) == grid(dtype).T).all()


def test_plain_dlpack_gives_numpy():
    class Plain:
        def __dlpack__(self):
            return grid().__dlpack__()

    np.testing.assert_array_equal(transpose()(Plain())[0], grid().T, strict=True)


def test_python_numbers_take_the_type_of_the_input():
    np.testing.assert_array_equal(scalar("f32")(0.1)[0], np.float32(0.1), strict=True)
    assert scalar("i8")(-3) == scalar("i8")(np.int8(-3)) == [-3]
    assert transpose()([[1, 2]])[0].tolist() == [[1], [2]]
    for number in (0.5, 300, 2**70):
        with pytest.raises(TypeError, match="int8"):
            scalar("i8")(number)


def test_results_can_default_to_torch():
    torch.testing.assert_close(scalar("f32", results="torch")(2), [torch.tensor(2.0)])


def test_inputs_are_not_copied():
    program = fusec.compile("""
        func.func @main(%x: tensor<?xf32>) -> tensor<f32> {
          %first = fuse.view %x () -> (0) : tensor<?xf32> -> tensor<f32>
          return %first : tensor<f32>
        }""")
    # A copy of either would take four petabytes.
    assert program(np.broadcast_to(np.float32(3), 2**50)) == [3]
    assert program(torch.tensor(3.0).expand(2**50)) == [3]


def test_results_own_their_memory():
    program = fusec.compile("""
        func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> { return %x : tensor<4x6xf32> }""")
    source = grid()
    results = program(source) + program(torch.from_numpy(source))
    source[:] = 0
    del program
    gc.collect()
    for result in results:
        assert result.tolist() == grid().tolist()


@pytest.mark.parametrize("make", [grid, unaligned, lambda: torch.ones(2, 2)])
def test_calls_leak_no_objects(make):
    value, program = make(), transpose()
    program(value)
    references = sys.getrefcount(value)
    tracemalloc.start()
    for _ in range(5000):
        program(value)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sys.getrefcount(value) == references
    assert kept < 50_000
