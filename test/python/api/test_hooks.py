"""Launch hooks, and the checks of the machine, whose faults the hooks plant."""

import contextlib
import itertools
import json
import os
import re
import threading

import fusec
import numpy as np
import pytest
from diagnosis_support import attempt, with_fault, write_small_model
from suite import ROOT

TWO_KERNELS = """
!t = tensor<?x4xf32, #fuse.sizes<n>>
func.func @main(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t loc("double")
  %z = arith.mulf %y, %y : !t loc("square")
  return %z : !t
}"""
IN_PLACE = """
!t = tensor<?x4xf32, #fuse.sizes<n>>
func.func @main(%x: !t) -> (!t {fuse.into = 0}) {
  %y = arith.addf %x, %x : !t
  return %y : !t
}"""
X = np.arange(8, dtype=np.float32).reshape(2, 4)
every_target = pytest.mark.parametrize("target", ["cpu", "cuda-sim", "opencl"])


def two_kernels(target="cpu"):
    return fusec.compile(TWO_KERNELS, target, fuse=False)


def flipping(every):
    """A hook that flips one bit of every so many launches."""
    numbers = itertools.count(1)

    def flip(launch):
        launch.run()
        if next(numbers) % every == 0:
            launch.outputs[0].reshape(-1).view(np.uint8)[5] ^= 4

    return fusec.hook(flip)


@contextlib.contextmanager
def checking(share):
    fusec.start_corruption_check(share)
    try:
        yield
    finally:
        fusec.stop_corruption_check()


@every_target
def test_a_hook_sees_changes_and_skips_launches(target):
    program, seen = two_kernels(target), []

    def watch(launch):
        launch.run()
        seen.append((launch.ops, launch.nodes, launch.device, launch.inputs, launch.outputs))

    def replace_the_first(launch):
        if launch.ops == ("addf",):
            launch.skip()
            launch.outputs[0][...] = 3

    with fusec.hook(watch):
        program(X)
    device = "cpu" if target == "cpu" else f"{target}:0"
    first = (("addf",), ("node 'double'",), device, (X,), (2 * X,))
    second = (("mulf",), ("node 'square'",), device, (2 * X,), (4 * X * X,))
    np.testing.assert_equal(seen, [first, second])
    with fusec.hook(replace_the_first):
        assert (program(X)[0] == 9).all()
    np.testing.assert_equal(program(X), [4 * X * X])


def test_hooks_nest_and_belong_to_their_thread():
    program, log = fusec.compile(TWO_KERNELS), []

    def logging(label):
        def note(launch):
            log.append(label)
            launch.run()
            log.append(f"/{label}")

        return fusec.hook(note)

    @logging("inner")
    def call():
        other = threading.Thread(target=program, args=[X])
        other.start()
        other.join()
        program(X)

    with logging("outer"):
        call()
    call()
    program(X)
    assert log == ["inner", "outer", "/outer", "/inner", "inner", "/inner"]


def test_a_hook_may_call_a_program():
    program, results = fusec.compile(TWO_KERNELS), []
    with fusec.hook(lambda _: results.extend(program(X + 1))):
        results += program(X)
    np.testing.assert_equal(results, [4 * (X + 1) ** 2, 4 * X * X])


def test_an_exception_passes_through_the_call():
    program, kept = two_kernels(), []

    def refuse(launch):
        kept.append(launch)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"), fusec.hook(lambda _: None), fusec.hook(refuse):
        program(X)
    with pytest.raises(KeyError, match="mine"), fusec.hook(refuse), fusec.hook(lambda _: None):
        program(X)
    with pytest.raises(RuntimeError, match="is over"):
        kept[0].run()
    np.testing.assert_equal(program(X), [4 * X * X])


def test_a_hook_cannot_hide_a_fault():
    program = fusec.compile("""func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %y = arith.divsi %x, %x : tensor<i32>
      return %y : tensor<i32>
    }""")

    def hide(launch):
        with contextlib.suppress(fusec.Error):
            launch.run()

    with pytest.raises(fusec.Error, match="division by zero"), fusec.hook(hide):
        program(0)


@every_target
def test_the_corruption_check_catches_a_flipped_bit(target):
    program = two_kernels(target)
    with checking(1), flipping(every=3):
        program(X)
    result = fusec.corruption_result()
    assert (result["launches"], result["checked"], result["corrupt"]) == (2, 2, 1)
    (found,) = result["corruptions"]
    assert (found["kernel"], found["differing_bits"]) == ("map_1", 1)
    assert found["device"].startswith(target)
    assert "element 1 of result 0" in found["message"]
    if target == "cpu" and len(os.sched_getaffinity(0)) > 1:
        halves = re.search(r"\(cores? (.*), then cores? (.*)\)", found["message"]).groups()
        assert set(halves[0].split(", ")).isdisjoint(halves[1].split(", "))


@every_target
def test_the_corruption_check_changes_no_result(target):
    x, cores = np.ones((1 << 16 if target == "cpu" else 8, 4), np.float32), os.sched_getaffinity(0)
    with checking(1):
        fusec.compile(IN_PLACE, target)(x)
    assert (x == 2).all()
    assert fusec.corruption_result() == {
        "launches": 1,
        "checked": 1,
        "corrupt": 0,
        "corruptions": [],
    }
    assert os.sched_getaffinity(0) == cores


def test_the_corruption_check_takes_its_share(tmp_path):
    program, x = fusec.compile(write_small_model(tmp_path)), np.load(tmp_path / "x.npy")
    expected = program(x)
    with checking(0.1):
        for _ in range(300):
            np.testing.assert_equal(program(x), expected)
    program(x)
    result = fusec.corruption_result()
    assert result["launches"] == 300 * len(program.explain()["kernels"])
    assert abs(result["checked"] - result["launches"] / 10) <= 3
    assert result["corrupt"] == 0
    for share in (0, 1.5, float("nan")):
        with pytest.raises(ValueError, match="above 0 and at most 1"):
            fusec.start_corruption_check(share)


@every_target
def test_stress_tells_three_verdicts_apart(target):
    assert fusec.stress(0, target) == 0
    with flipping(every=4):
        assert fusec.stress(0, target) == 1
    with fusec.hook(lambda _: 1 / 0):
        assert fusec.stress(0, target) == 2


def test_stress_loads_each_core():
    cores = set()
    with fusec.hook(lambda _: cores.add(frozenset(os.sched_getaffinity(0)))):
        assert fusec.stress(0) == 0
    assert cores == {frozenset([core]) for core in os.sched_getaffinity(0)}
    with pytest.raises(ValueError, match="no usable core 5000"):
        fusec.stress(0, device=5000)


def test_the_commands_report_a_flipped_bit(tmp_path):
    flaky = with_fault("flaky", tmp_path)
    result = attempt(*flaky, "fusec", "stress", "--seconds", 0)
    assert result.returncode == 1
    assert result.stdout.endswith("verdict: wrong result\n")
    result = attempt(*flaky, "fusec", "run", write_small_model(tmp_path), "--check-corruption", 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert "two runs of kernel 'matmul_" in result.stderr


def test_a_driver_that_fails_is_a_device_fault():
    driver = {"LD_LIBRARY_PATH": str(ROOT / "build/test/driver"), "STAND_IN_cuLaunchKernel": "719"}
    result = attempt("fusec", "stress", "--target", "cuda", "--seconds", 0, "--json", **driver)
    assert (result.returncode, json.loads(result.stdout)["code"]) == (1, 2)
    result = attempt("fusec", "doctor", **driver)
    assert result.returncode == 1
    assert re.search(r"broken +cuda:0 .*CUDA error 719.*\n +remedy: ", result.stdout)


def test_doctor_gives_a_remedy_for_what_is_missing(tmp_path):
    checks = {check["name"]: check["state"] for check in fusec.doctor()["checks"]}
    assert all(checks[name] == "ok" for name in ("cpu", "cache", "halide", "cuda-sim", "opencl:0"))

    bare = {"OCL_ICD_VENDORS": str(tmp_path), "FUSEC_CACHE_MB": "0", "CUDA_VISIBLE_DEVICES": ""}
    result = attempt("fusec", "doctor", "--json", OMP_NUM_THREADS="1", **bare)
    report = json.loads(result.stdout)
    assert (result.returncode, report["cores"], "sse2" in report["features"]) == (0, 1, True)
    remedies = {c["name"]: c["remedy"] for c in report["checks"] if c["state"] != "ok"}
    assert remedies.keys() == {"cache", "cuda", "opencl"}
    assert not any("report this" in remedy for remedy in remedies.values())
