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
assert fusec.dry_run(HERE / "stored.mlir", "cpu", dims={"n": 2}).keys() == program.dry_run(x).keys()
assert "sm_90" in fusec.compile(HERE / "stored.mlir", "cuda", arch="sm_90").text("ptx")
assert fusec.compile(HERE / "stored.mlir", disable="epilogue")(x)[1].tolist() == [1, 10]
assert issubclass(fusec.WrongResult, fusec.Error)

seen = []


def watch(launch: fusec.Launch):
    seen.append((launch.name, launch.device, launch.ops, launch.nodes, len(launch.inputs)))
    launch.run()
    launch.outputs[0][...] = 0


with fusec.hook(watch), fusec.record() as calls:
    assert not any(output.any() for output in program(x))
assert {device for _, device, *_ in seen} == {"cpu"}
assert isinstance(calls[0], fusec.Call)
assert (calls[0].program, calls[0].inputs[0].tolist()) == (program, x.tolist())

fusec.start_corruption_check(share=1)
program(x)
fusec.stop_corruption_check()
result = fusec.corruption_result()
assert (result["checked"], result["corrupt"], result["corruptions"]) == (result["launches"], 0, [])
assert fusec.stress(seconds=0.01) == 0
assert {"passed", "cpu", "features", "cores", "checks"} <= fusec.doctor().keys()
