"""The dry run, against real runs and on models that no machine here could hold."""

import json
import math
import resource
import subprocess

import fusec
import onnx
import pytest
from diagnosis_support import FUSEC, attempt, build_c, download_minilm, write_small_model
from onnx import TensorProto, helper
from onnx_support import parse
from suite import ROOT, full_only

BRANCHES = parse("""(bool wide, int64[1] copies, float[n, 64] x) => (float[n, m] y) {
    y = If(wide) <
        then_branch = a () => (float[n, m] t) {
            one = Constant<value_ints = [1]>()
            counts = Concat<axis = 0>(one, copies)
            t = Tile(x, counts)
        },
        else_branch = b () => (float[n, m] e) { e = Neg(x) }>
}""")
SUMS = parse("""(int64[1] axes, int64[1] copies, float[n, 64] x) => (float[a, b] y, int64[1] c) {
    y = ReduceSum(x, axes)
    c = Neg(copies)
}""")


@pytest.fixture(scope="module")
def real_peak(tmp_path_factory):
    program = build_c("peak", tmp_path_factory.mktemp("peak") / "peak")

    def measure(model, dims, option=("target", "cpu")):
        sizes = [word for name, size in dims.items() for word in (f"dim.{name}", str(size))]
        return int(subprocess.check_output([program, model, *option, *sizes]))

    return measure


@pytest.mark.parametrize(("batch", "length"), [(1, 7), (8, 128)])
def test_the_peak_of_minilm_is_the_real_one(real_peak, batch, length):
    model, dims = download_minilm(), {"batch_size": batch, "sequence_length": length}
    predicted = fusec.dry_run(model, dims=dims)["allocated_bytes"]
    print(f"MiniLM {dims}: {predicted} bytes")
    assert predicted == real_peak(model, dims)


@full_only
@pytest.mark.filterwarnings("ignore")
def test_the_peak_of_resnet18_is_the_real_one(real_peak, tmp_path):
    import onnx_pretrained
    import torch
    import transformers
    from test_torch_models import resnet18_config

    model = transformers.ResNetForImageClassification(resnet18_config(64))
    # As after training. A weight whose elements are all equal is a constant to a real run.
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.05)
    inputs = {"x": onnx_pretrained.normal(1, 3, 224, 224)}
    path = tmp_path / "resnet18.onnx"
    onnx_pretrained.export((model, lambda x: model(x)[0], inputs, {"x": {0: "batch"}}), path)
    for dims in ({"batch": 1}, {"batch": 8}):
        predicted = fusec.dry_run(path, dims=dims)["allocated_bytes"]
        print(f"ResNet-18 {dims}: {predicted} bytes")
        assert predicted == real_peak(path, dims)


def test_the_peak_on_a_device_is_the_simulators(real_peak):
    model, dims = ROOT / "examples" / "add_layernorm.mlir", {"rows": 8}
    # The host's copy of the result, and two 64-byte headers for each of the 5 buffers.
    beside = 8 * 768 * 4 + 64 + 5 * 128
    predicted = fusec.dry_run(model, "cuda-sim", dims=dims)["peak_bytes"]
    assert predicted == real_peak(model, dims, ("target", "cuda-sim")) - beside


def write_huge_model(path, layers=100, width=16384):
    """Its weights are in a file that does not exist."""

    def weight(name, *sizes):
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=sizes)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="absent.bin")
        return tensor

    nodes, weights = [], []
    for i in range(layers):
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"h{i}"]))
        nodes.append(helper.make_node("Relu", [f"h{i}"], [f"x{i + 1}"]))
        weights += [weight(f"w{i}", width, width), weight(f"b{i}", width)]
    x, y = (helper.make_tensor_value_info(f"x{i}", 1, ["batch", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "huge", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return sum(4 * math.prod(tensor.dims) for tensor in weights)


@pytest.mark.parametrize("target", ["cpu", "cuda", "opencl"])
def test_100_gb_of_weights_take_no_memory_and_no_device(target, tmp_path):
    weight_bytes = write_huge_model(tmp_path / "huge.onnx")
    flags = ["--dry-run", "--json", "--dim", "batch=1000000", "--target", target]
    report = json.loads(
        subprocess.check_output(
            [FUSEC, "compile", tmp_path / "huge.onnx", *flags],
            env={"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (300_000_000,) * 2),
        )
    )
    activations = 4 * 16384 * 1000000
    assert report["weight_bytes"] == weight_bytes > 100e9
    assert len(report["kernels"]) == 100
    assert report["traffic_bytes"] == weight_bytes + 200 * activations
    assert 2 <= (report["peak_bytes"] - weight_bytes) / activations < 4.1


def test_the_report_says_what_was_assumed(tmp_path):
    with pytest.raises(fusec.Error, match="values of input 'axes'"):
        fusec.dry_run(SUMS)
    rows = fusec.dry_run(SUMS, dims={"n": 10}, assume={"axes": [1], "copies": [9]})
    assert (rows["assumed"], rows["traffic_bytes"]) == ({"axes": [1]}, 2560 + 40 + 16)

    (model := tmp_path / "model.onnx").write_bytes(SUMS)
    command = ["fusec", "compile", model, "--dry-run", "--assume", "axes=0", "--assume"]
    assert "assumed: axes = [0]\n" in attempt(*command, "copies=9").stdout
    for bad, complaint in [
        ("copies=1,2", "which 2 values do not fill"),
        ("copies=many", "takes i64, and 'many' is none"),
        ("copy=1", "no input 'copy' to assume"),
    ]:
        result = attempt(*command, bad)
        assert (result.returncode, complaint in result.stderr) == (2, True)


def test_a_branch_and_a_size_from_data_need_no_assumption():
    report = fusec.dry_run(BRANCHES, dims={"n": 10})
    assert (report["assumed"], len(report["guessed"]) > 0) == ({}, True)
    assert report["allocated_bytes"] >= 2560


def test_no_hook_and_no_check_sees_a_dry_run(tmp_path):
    model, seen = write_small_model(tmp_path), []
    fusec.start_corruption_check(1)
    with fusec.hook(seen.append):
        reports = [fusec.dry_run(model, target) for target in ("cpu", "cuda")]
    fusec.stop_corruption_check()
    assert (seen, fusec.corruption_result()["launches"]) == ([], 0)
    assert reports[0] == fusec.compile(model).dry_run()
