"""What `cmake --install` gives, after it has been moved."""

import os
import shlex

import numpy as np
import pytest
from artifact_support import EXAMPLES, SOFTMAX, SOFTMAX_ROWS, STRICT, build_aot_example, output_of
from suite import ROOT

LIBRARY = EXAMPLES / "library"
COMPILERS = [("gcc", "g++"), ("clang-22", "clang++-22")]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder / "first place")
    return (folder / "first place").rename(folder / "second place")


def lazy_example_in_numpy():
    x = np.float32([[1, 2], [0, 0], [1, 2], [-1, 0], [3, 1]])
    powers = np.exp(2 * np.tanh(x @ [[1, 0, -1], [0.5, 2, 0]] + [0, -1, 1]))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize(("c", "cxx"), COMPILERS)
def test_examples_build_with_find_package(prefix, tmp_path, c, cxx):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}"]
    for language, compiler in {"C": c, "CXX": cxx}.items():
        settings.append(f"-DCMAKE_{language}_COMPILER={compiler}")
        settings.append(f"-DCMAKE_{language}_FLAGS={' '.join(STRICT)}")
    output_of("cmake", "-S", LIBRARY, "-B", tmp_path, "-G", "Ninja", *settings)
    commands = output_of("cmake", "--build", tmp_path, "--verbose").splitlines()
    assert all("-pthread" in line for line in commands if " -o " in line and "--emit" not in line)

    assert output_of(tmp_path / "jit", SOFTMAX) == SOFTMAX_ROWS
    assert str(prefix) in output_of("ldd", tmp_path / "jit")
    assert output_of(tmp_path / "aot") == SOFTMAX_ROWS
    assert "libfusec" not in output_of("ldd", tmp_path / "aot")
    *rows, last = output_of(tmp_path / "lazy").splitlines()
    np.testing.assert_allclose(np.loadtxt(rows), lazy_example_in_numpy(), atol=1e-4)
    assert last == "programs compiled: 1"


def test_examples_build_with_pkg_config(prefix, tmp_path):
    def flags(package):
        environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
        text = output_of("pkg-config", "--cflags", "--libs", package, env=environment)
        assert "-pthread" in text
        return shlex.split(text)

    jit = tmp_path / "jit"
    output_of("cc", LIBRARY / "jit.c", *flags("fusec"), f"-Wl,-rpath,{prefix}/lib", "-o", jit)
    assert output_of(jit, SOFTMAX) == SOFTMAX_ROWS
    artifact = tmp_path / "softmax.o"
    output_of(prefix / "bin" / "fusec", "compile", SOFTMAX, "--emit=object", "-o", artifact)
    assert output_of(build_aot_example(artifact, *flags("fusec-runtime"))) == SOFTMAX_ROWS


def test_the_installed_command_links_shared_libraries(prefix, tmp_path):
    library = tmp_path / "softmax.so"
    output_of(prefix / "bin" / "fusec", "compile", SOFTMAX, "--emit=shared", "-o", library)
    assert output_of(build_aot_example(library)) == SOFTMAX_ROWS


def test_no_package_file_names_this_build(prefix):
    files = [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]
    assert files
    for file in files:
        assert not any(path in file.read_text() for path in (str(ROOT), "first place")), file
