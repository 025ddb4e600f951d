"""The lit suite. Run one test with `lit -v test/lit/AREA/FILE`.

Pass `-Dbuild=DIR` if the build is not in `build/`.
"""

import os
import shlex
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
root = tests.parent.parent
build = Path(lit_config.params.get("build", root / "build")).resolve()
if not (build / "test" / "llvm-tools").exists():
    lit_config.fatal(f"there is no build in {build}; run `make`, or pass -Dbuild=DIR")
llvm_tools = (build / "test" / "llvm-tools").read_text().strip()

config.name = "fusec"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test" / "lit")

path = os.pathsep.join([str(build / "bin"), llvm_tools, config.environment["PATH"]])
config.environment["PATH"] = path
config.environment["FUSEC_CACHE_DIR"] = str(build / "test" / "cache")

python = build / "env" / "bin" / "python"
config.substitutions.append(("%python", shlex.quote(str(python))))
config.substitutions.append(("%build", shlex.quote(str(build))))
config.substitutions.append(("%examples", shlex.quote(str(root / "examples"))))
if python.exists():
    config.available_features.add("python")
if os.environ.get("FUSEC_FULL") == "1":
    config.available_features.add("full")
