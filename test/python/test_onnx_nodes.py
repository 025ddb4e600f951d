"""ONNX's own node tests. Each passes or is refused, and docs/onnx.md says which must pass."""

import random
import re
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_support import FULL, ROOT, Refusal, assert_same, run

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
NAMES = sorted(path.name for path in DATA.iterdir())
CASES = NAMES if FULL else sorted(random.Random(0).sample(NAMES, 120))

OP_TABLE = (ROOT / "docs" / "onnx.md").read_text().split("## Ops")[1].split("\n## ")[0]
OPS = {
    op for row in re.findall(r"^\|.*\|(.*)\|$", OP_TABLE, re.M) for op in re.findall(r"\w+", row)
}
TYPES = {
    code
    for name, code in TensorProto.DataType.items()
    if re.fullmatch(r"BOOL|B?FLOAT16|FLOAT|DOUBLE|U?INT(8|16|32|64)", name)
}

# The last bit of these differs with the order of a sum and with where a result is rounded.
TOLERANCES = {TensorProto.FLOAT16: 4e-3, TensorProto.BFLOAT16: 2e-2}


def must_pass(name, model):
    ports = [*model.graph.input, *model.graph.output]
    return (
        all(node.op_type in OPS and not node.domain for node in model.graph.node)
        and all(port.type.tensor_type.elem_type in TYPES for port in ports)
        and "training_dropout" not in name
    )


def load_tensors(folder, prefix, count):
    paths = (folder / f"{prefix}_{index}.pb" for index in range(count))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run_with_known_shapes(model, inputs, path):
    """Follows the advice of each refusal that asks for an input to become an initializer."""
    while True:
        onnx.save(model, path)
        try:
            return run(path, inputs)
        except Refusal as refusal:
            asked = re.search(r"the model's input '(.*)', .* an initializer", str(refusal))
            if not asked:
                raise
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(asked[1]), asked[1]))


def make_sizes_symbolic(model):
    """Every size of the first input, so that the importer has to assume and then correct itself."""
    for port in model.graph.input[:1]:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            dimension.dim_param = f"size{axis}"


@pytest.mark.parametrize("sizes", ["fixed", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_node(name, sizes, tmp_path):
    model = onnx.load(DATA / name / "model.onnx")
    if not must_pass(name, model):
        with pytest.raises(Refusal, match=r"model\.onnx: .*(supported|not a tensor|a sequence)"):
            run(DATA / name / "model.onnx", {})
        return

    folder = DATA / name / "test_data_set_0"
    arrays = load_tensors(folder, "input", len(model.graph.input))
    inputs = {port.name: array for port, array in zip(model.graph.input, arrays, strict=True)}
    if sizes == "symbolic":
        make_sizes_symbolic(model)
    actual = run_with_known_shapes(model, inputs, tmp_path / "model.onnx")
    narrow = max(TOLERANCES.get(port.type.tensor_type.elem_type, 0) for port in model.graph.output)
    expected = load_tensors(folder, "output", len(model.graph.output))
    assert_same(actual, expected, rtol=narrow or 1e-3, atol=1e-6)
