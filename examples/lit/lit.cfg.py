"""A lit suite to copy for your own graphs. Put a graph in this folder, give it RUN lines, and:

    lit -v FOLDER

It needs `fusec` and LLVM's `FileCheck`. They are looked for in the folders given by
`-Dpath=DIR:DIR`, then on the PATH, then where Debian installs LLVM 22.
"""

import os
import tempfile
from pathlib import Path

import lit.formats

config.name = "graphs"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(Path(__file__).resolve().parent)
config.test_exec_root = str(Path(tempfile.gettempdir(), f"fusec-lit-{os.getuid()}"))
config.environment["FUSEC_CACHE_DIR"] = str(Path(config.test_exec_root, "cache"))

folders = [lit_config.params.get("path"), config.environment["PATH"], "/usr/lib/llvm-22/bin"]
config.environment["PATH"] = os.pathsep.join(filter(None, folders))
