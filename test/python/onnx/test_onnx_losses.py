"""What ONNX's node tests leave out of the two loss ops."""

import json

import numpy as np
import onnx
import pytest
from onnx_support import Refusal, assert_matches_reference, assert_same, fusec, run

SCORES = np.array([[-np.inf, 1, 2], [10_000, 10_001, 9_999]], np.float32)


def save(folder, op, attributes=""):
    text = f"""<ir_version: 9, opset_import: ["": 20]>
        graph (float[n, c] x, int64[n] labels) => (float loss)
        {{ loss = {op}<ignore_index = -100{attributes}>(x, labels) }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_an_ignored_row_may_hold_infinities(op, tmp_path):
    inputs = {"x": SCORES, "labels": np.array([-100, 2])}
    assert_matches_reference(save(tmp_path, op), inputs)


@pytest.mark.parametrize(("reduction", "expected"), [("mean", np.nan), ("sum", 0)])
def test_every_label_is_ignored(reduction, expected, tmp_path):
    model = save(tmp_path, "SoftmaxCrossEntropyLoss", f', reduction = "{reduction}"')
    assert_same(run(model, {"x": SCORES, "labels": np.array([-100, -100])}), [np.float32(expected)])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_error(label, tmp_path):
    model = save(tmp_path, "SoftmaxCrossEntropyLoss")
    with pytest.raises(Refusal, match=f"index {label} is out of range for an axis of size 3"):
        run(model, {"x": SCORES, "labels": np.array([1, label])})


def test_log_probabilities_are_not_stored(tmp_path):
    model = save(tmp_path, "SoftmaxCrossEntropyLoss")
    report = json.loads(fusec("explain", model, "--dim=n=64", "--dim=c=1000", "--json"))
    assert sum(kernel["bytes"] for kernel in report["kernels"]) < 2.5 * 64 * 1000 * 4
