"""What users have written and stored. A failure here is a broken promise, so mend fusec.

Only a deliberate change of the artifact format, with a new version number, replaces stored.o.
"""

import sys

import pytest
from artifact_support import LIBRARY, RUNTIME, STRICT, output_of
from suite import ROOT

COMPAT = ROOT / "test" / "compat"


def test_a_c_program(tmp_path):
    flags = ["-std=c99", *STRICT, f"-I{ROOT}/include"]
    sources = [COMPAT / "program.c", COMPAT / "layout.c"]
    output_of("cc", *flags, *sources, *LIBRARY, "-o", tmp_path / "program")
    assert output_of("./program", COMPAT / "stored.mlir", cwd=tmp_path).splitlines() == [
        "file: sums 10",
        "memory: sums 10",
        "loaded: sums 10",
        "loaded from memory: sums 10",
        "graph: y -1.5",
    ]


def test_a_python_script(tmp_path):
    assert output_of(sys.executable, COMPAT / "script.py", cwd=tmp_path) == "True\n" * 3


def test_a_script_for_pytorch_and_onnx(tmp_path):
    assert output_of(sys.executable, COMPAT / "frameworks.py", cwd=tmp_path) == "[3.0, 5.0]\n" * 3


@pytest.mark.parametrize("runtime", [RUNTIME, LIBRARY], ids=["archive", "library"])
def test_a_stored_artifact(tmp_path, runtime):
    sources = [COMPAT / "stored_caller.c", COMPAT / "stored.o"]
    output_of("cc", "-std=c99", *STRICT, *sources, *runtime, "-o", tmp_path / "caller")
    assert output_of(tmp_path / "caller") == "product[n] -1: 20\nsums[n] -1: 10\n1\n"
