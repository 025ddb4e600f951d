"""Makes artifacts, and builds the C programs that use them."""

import subprocess

from onnx_support import fusec
from suite import ROOT

EXAMPLES = ROOT / "examples"
SOFTMAX = EXAMPLES / "library" / "softmax.mlir"
# What jit.c and aot.c print.
SOFTMAX_ROWS = "0.0900 0.2447 0.6652\n0.3333 0.3333 0.3333\n"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
RUNTIME = [ROOT / "build" / "lib" / "libfusec_runtime.a", "-lstdc++", "-lm", "-ldl", "-pthread"]
LIBRARY = [f"-L{ROOT}/build/lib", "-lfusec", f"-Wl,-rpath,{ROOT}/build/lib"]


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def complaint_of(*command, **options):
    """The standard error of a command that must end with status 1."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 1, result
    return result.stderr


def export(model, path, *flags):
    """`model` is a path, MLIR text or ONNX bytes. The suffix of `path` chooses the kind."""
    if isinstance(model, str | bytes):
        contents, model = model, path.parent / "source"
        model.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    kind = "shared" if path.suffix == ".so" else "object"
    fusec("compile", model, f"--emit={kind}", "-o", path, *flags)
    return path


def build_aot_example(artifact, *libraries, compiler="cc"):
    program = artifact.parent / "aot"
    source = EXAMPLES / "library" / "aot.c"
    flags = ["-std=c99", *STRICT, f"-I{artifact.parent}"]
    output_of(compiler, *flags, source, artifact, *libraries, "-o", program)
    return program
