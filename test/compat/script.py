"""A user's script for version 0.1 of the package. It must go on working as it is."""

from pathlib import Path

import fusec
import numpy as np

HERE = Path(__file__).parent
x = np.float32([[1, 0, 0, 0], [1, 2, 3, 4]])

program = fusec.compile(
    HERE / "stored.mlir",
    "cpu",
    device=0,
    cpu="native",
    threads=1,
    openmp=False,
    fuse=True,
    halide=False,
    cache=True,
    save_graphs="graphs",
    results="numpy",
)
text = fusec.compile((HERE / "stored.mlir").read_text(), target="cpu", name="text")
stored = fusec.load(HERE / "stored.o", threads=1, openmp=False, results="numpy")

for each in (program, text, stored):
    assert isinstance(each, fusec.Program)
    assert each.inputs == (fusec.Port(name="x", dtype="float32", shape=("n", 4)),)
    for product, sums in (each(x), each(x=x)):
        assert product.tolist() == (x @ np.arange(20).reshape(5, 4).T).tolist()
        assert sums.tolist() == [1, 10]
    try:
        each(np.zeros((1001, 4), np.float32))
    except fusec.Error as error:
        print("too many rows" in str(error))

assert {"kernels", "inputs", "outputs", "guards"} <= program.explain().keys()
assert {"seconds", "compile_seconds"} <= program.bench(x).keys()
assert program.verify(x)["passed"]
assert all(program.text(kind) for kind in ("explain", "fused", "llvm", "asm"))
assert fusec.__version__
