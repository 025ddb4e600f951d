"""The check that includes go one way."""

import subprocess
import sys

import pytest
from suite import ROOT


def check(root):
    command = [sys.executable, ROOT / "tools" / "dev" / "check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check_file(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)
    return check(root)


def test_the_tree_passes():
    result = check(ROOT)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("name", "header", "reason"),
    [
        ("runtime/memory/A.cpp", '"runtime/plan/B.h"', "runtime/plan comes after runtime/memory"),
        ("runtime/device/A.h", "<runtime/device/cuda/B.h>", "runtime/device/cuda comes after"),
        ("runtime/plan/A.h", '"llvm/ADT/StringRef.h"', "the runtime must build without LLVM"),
        ("passes/graph/A.cpp", '"runtime/memory/Tensor.h"', "passes may use only"),
        ("passes/graph/A.cpp", '"../fusion/Cost.h"', "by its path from the root"),
        ("tools/fusec/A.cpp", '"compiler/driver/Program.h"', "tools/fusec may use only"),
        ("python/native/A.cpp", '"dialects/fuse/Fuse.h"', "python may use only"),
        ("compiler/capi/A.cpp", '"test/unit/B.h"', "only tests may use test/"),
    ],
)
def test_a_wrong_include_is_named(tmp_path, name, header, reason):
    result = check_file(tmp_path, name, f"#include <vector>\n#include {header}\n")
    assert result.returncode == 1
    assert result.stdout.startswith(f"{name}:2: error: cannot include {header[1:-1]}: ")
    assert reason in result.stdout


def test_a_relative_include_is_followed(tmp_path):
    assert check_file(tmp_path, "runtime/device/cuda/B.h", "").returncode == 0
    result = check_file(tmp_path, "runtime/device/A.h", '#include "cuda/B.h"\n')
    assert "cannot include runtime/device/cuda/B.h" in result.stdout


def test_a_file_outside_the_layers_is_named(tmp_path):
    result = check_file(tmp_path, "runtime/Loose.cpp", "")
    assert result.returncode == 1
    assert "runtime/Loose.cpp: error: it is in no layer" in result.stdout


def test_an_unlisted_folder_belongs_to_its_parent(tmp_path):
    includes = '#include "compiler/backends/cuda/B.h"\n#include "runtime/plan/Plan.h"\n'
    assert check_file(tmp_path, "compiler/backends/cuda/new/A.cpp", includes).returncode == 0
