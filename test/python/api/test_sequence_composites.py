"""What the composites for sequences refuse. The ONNX tests check their results."""

import fusec
import pytest

LAYER = ["3x2x5xf32", "1x4x5xf32", "1x4x4xf32", "1x8xf32", "1x2x4xf32"]
ATTENTION = ["1x2x3x4xf32", "1x2x2x4xf32", "1x2x2x4xf32", "1x2x4x4xf32", "f32"]


@pytest.mark.parametrize(
    ("name", "operands", "options", "message"),
    [
        ("rnn", ["3x5xf32", *LAYER[1:]], "", r"needs operand 0 as \[steps, batch, features\]"),
        ("gru", LAYER, "", r"needs operand 1 to have the sizes \[1, 12, 5\]"),
        ("rnn", [*LAYER, "2xi32"], "", "needs the lengths, in i64"),
        ("rnn", LAYER, "clip = 0.0", "needs a positive number for the option 'clip'"),
        ("rnn", LAYER, 'candidate = "cube"', "needs one of .* for the option 'candidate'"),
        ("rnn", LAYER, 'gate = "tanh"', "has no option 'gate'"),
        ("linear_attention", ATTENTION, "", "needs the heads of its state to divide"),
        ("dft", ["8x3xf32"], "axis = 0", "the last has the size 1 or 2"),
        ("dft", ["8x2xf32"], "axis = 1", "cannot run along the last axis"),
        ("dft", ["8x2xf32"], "axis = 0, onesided", "needs a real signal"),
        ("dft", ["8x2xf32"], "axis = 0, length = 0", "needs a length of at least 1"),
        ("stft", ["1x8x1xf32"], "length = 4", "needs a size for the option 'step'"),
        ("stft", ["1x8x1xf32"], "length = 9, step = 1", "no shorter than a frame"),
        ("cosine_window", [], "size = -1, a0 = 0.5, a1 = 0.5", "'size' to be at least 0"),
        ("determinant", ["2x3xf32"], "", "needs square matrices"),
    ],
)
def test_misuse(name, operands, options, message):
    types = [f"tensor<{each}>" for each in operands]
    names = [f"%x{index}" for index in range(len(types))]
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    with pytest.raises(fusec.Error, match=f'composite "{name}" .*{message}'):
        fusec.compile(f"""func.func @main({arguments}) -> tensor<f32> {{
            %y = fuse.composite "{name}"({", ".join(names)}) {{{options}}}
                : ({", ".join(types)}) -> tensor<f32>
            return %y : tensor<f32> }}""")
