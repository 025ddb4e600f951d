"""The lit suite. It needs no generated file, so one test runs with `lit -v test/lit/AREA/FILE`.

Pass `-Dbuild=DIR` if the build is not in `build/`.
"""

import os
import shlex
import shutil
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
root = tests.parent.parent
build = Path(lit_config.params.get("build", root / "build")).resolve()
llvm_tools = lit_config.params.get("llvm_tools", "/usr/lib/llvm-22/bin")

config.name = "fusec"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test" / "lit")

path = os.pathsep.join([str(build / "bin"), llvm_tools, config.environment["PATH"]])
config.environment["PATH"] = path
config.environment["FUSEC_CACHE_DIR"] = str(build / "test" / "cache")
if not shutil.which("FileCheck", path=path):
    lit_config.fatal(f"FileCheck is not in {llvm_tools}; run `make`, or pass -Dllvm_tools=DIR")

python = build / "env" / "bin" / "python"
config.substitutions.append(("%python", shlex.quote(str(python))))
config.substitutions.append(("%examples", shlex.quote(str(root / "examples"))))
if python.exists():
    config.available_features.add("python")
if os.environ.get("FUSEC_FULL") == "1":
    config.available_features.add("full")
