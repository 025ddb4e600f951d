"""The disk cache, as the command and the package use it."""

import json
import os
import resource
import shutil
import stat
import subprocess
import time

import numpy as np
import onnx
import pytest
from host_support import varied_chain
from onnx_support import Refusal, assert_same, fusec, run
from suite import ROOT, full_only

MODEL = ROOT / "examples" / "mlp.mlir"
COMMAND = ROOT / "build" / "bin" / "fusec"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    path = tmp_path / "a cache" / "späť"
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(path))
    monkeypatch.delenv("FUSEC_CACHE_MB", raising=False)
    return path


@pytest.fixture(scope="module")
def expected():
    return results("--no-cache")


def results(*flags):
    return fusec("run", MODEL, "--print", *flags)


def warmth(*flags):
    return json.loads(fusec("bench", MODEL, "--seconds=0", "--json", *flags))["cache"]


def info():
    return json.loads(fusec("cache", "info", "--json"))


def entries(folder):
    return sorted(folder.glob("?" * 32 + ".fusec"))


def test_a_second_process_finds_the_code(folder, expected):
    assert results() == expected
    assert warmth() == "warm"
    assert results() == expected
    assert warmth("--no-cache") == "cold"
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert (stat.S_IMODE(folder.stat().st_mode), modes) == (0o700, {0o600})


def test_a_damaged_entry_is_made_again(folder, expected):
    results()
    entry = entries(folder)[0]
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-1])
    assert warmth() == "partial"
    assert entry.read_bytes() == whole


@pytest.mark.parametrize("flag", ["--cpu=x86-64", "--no-fuse"])
def test_other_options_miss(flag):
    results()
    assert warmth(flag) == "cold"


def test_another_build_misses(folder, tmp_path):
    results()
    count = len(entries(folder))
    library = (ROOT / "build" / "lib" / "libfusec.so").read_bytes()
    note = b"\x14\0\0\0\x03\0\0\0GNU\0"
    at = library.index(note) + len(note)
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    (tmp_path / "lib" / "libfusec.so").write_bytes(library[:at] + bytes(20) + library[at + 20 :])
    subprocess.run([shutil.copy(COMMAND, tmp_path / "bin"), "run", MODEL], check=True)
    assert len(entries(folder)) == 2 * count


@pytest.mark.parametrize("size", [1, 40, 1000, 1 << 21])
def test_changed_weights_are_never_stale(size, tmp_path):
    """The importer folds one value, writes a few into the graph, and reads or maps more."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 20]>
        graph (float[{size}] x) => (float[{size}] y) {{ s = Neg(w) y = Sub(x, s) }}"""
    )
    x = np.arange(size, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(x, "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    for weights in (x + 1, 3 * x + 2, np.full_like(x, 5), np.full_like(x, 6)):
        (tmp_path / "weights").write_bytes(weights.tobytes())
        assert_same(run(path, {"x": x}), [x + weights])
    assert json.loads(fusec("bench", path, "--seconds=0", "--json"))["cache"] == "warm"


def test_eight_processes_fill_it_at_once(expected):
    command = [COMMAND, "run", MODEL, "--print"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [racer.communicate()[0] for racer in racers] == [expected] * 8
    assert warmth() == "warm"
    assert results() == expected


def test_a_ninth_process_is_right_after_eight_of_which_some_were_killed(folder, tmp_path):
    (tmp_path / "long.mlir").write_text(varied_chain(1500)[0])
    arguments = ["run", tmp_path / "long.mlir", "--print"]
    command = [COMMAND, *arguments]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    while not entries(folder) and racers[0].poll() is None:
        time.sleep(0.001)
    for racer in racers[:6]:
        racer.kill()
    printed = [racer.communicate()[0] for racer in racers]
    assert [*printed[6:], fusec(*arguments)] == [fusec(*arguments, "--no-cache")] * 3


@full_only
def test_another_cpu_misses(folder):
    """Even where both are asked for the same level."""
    expected = results("--cpu=x86-64")
    count = len(entries(folder))
    command = ["qemu-x86_64", "-cpu", "Nehalem", COMMAND, "run", MODEL, "--print", "--cpu=x86-64"]
    assert len(subprocess.check_output(command, text=True).split()) == len(expected.split())
    assert len(entries(folder)) == 2 * count


@pytest.mark.parametrize(
    ("options", "prepare", "second_run"),
    [
        ("noexec", "true", "warm"),
        ("ro", "true", "cold"),
        ("size=64k", "cat /dev/zero > $HOME/filler", "cold"),
        ("size=8k", "true", "partial|cold"),
    ],
)
def test_a_home_on_an_awkward_mount(options, prepare, second_run, tmp_path, monkeypatch, expected):
    """The mount is in a namespace of the command's own, and ends with it."""
    monkeypatch.delenv("FUSEC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f'mount -t tmpfs -o {options} tmpfs "$HOME"'
    if subprocess.run([*shell, mount], capture_output=True).returncode != 0:
        pytest.skip("this system lets no user mount a file system")
    script = f'{mount}; {prepare}; "$0" run "$1" --print && "$0" bench "$1" --seconds=0 --json'
    printed = subprocess.check_output([*shell, script, COMMAND, MODEL], text=True)
    assert printed.startswith(expected)
    assert json.loads(printed.removeprefix(expected))["cache"] in second_run.split("|")


@pytest.mark.parametrize("mode", [0o720, 0o702, 0o1777])
def test_a_folder_that_others_can_write_is_not_used(mode, folder):
    results()
    before = entries(folder)
    folder.chmod(mode)
    assert warmth() == "cold"
    assert (info()["state"], info()["reason"][:16]) == ("off", "others can write")
    with pytest.raises(Refusal, match="others can write"):
        fusec("cache", "clear")
    assert entries(folder) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_folder_of_another_user_is_not_used(folder):
    results()
    os.chown(folder, 12345, -1)
    assert warmth() == "cold"
    assert "another user" in info()["reason"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_entry_of_another_user_is_a_miss(folder):
    results()
    os.chown(entries(folder)[0], 12345, -1)
    assert warmth() == "partial"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
def test_under_sudo_nothing_is_made_in_the_users_home(variable, tmp_path, monkeypatch, expected):
    os.chown(tmp_path, 12345, -1)
    monkeypatch.delenv("FUSEC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path if variable == "HOME" else tmp_path / ".cache"))
    assert (results(), os.listdir(tmp_path)) == (expected, [])


def test_the_default_folder(tmp_path, monkeypatch, expected):
    monkeypatch.delenv("FUSEC_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert info()["folder"] == str(tmp_path / "xdg" / "fusec")
    monkeypatch.setenv("XDG_CACHE_HOME", "not absolute")
    assert info()["folder"] == str(tmp_path / ".cache" / "fusec")

    # Permissions would not stop root.
    shutil.rmtree(tmp_path / ".cache")
    (tmp_path / ".cache").touch()
    assert (results(), info()["state"]) == (expected, "off")
    monkeypatch.delenv("HOME")
    assert (results(), info()["folder"]) == (expected, None)


def test_a_limit_on_file_size_does_not_kill_the_host(folder):
    def forbid_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    script = f"""import signal, fusec, numpy
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
print(fusec.compile({NEGATE!r})(numpy.float32([1, 2]))[0])"""
    python = [ROOT / "build" / "env" / "bin" / "python", "-B", "-c", script]
    assert subprocess.check_output(python, preexec_fn=forbid_files) == b"[-1. -2.]\n"
    assert not list(folder.iterdir())


def test_switching_it_off_leaves_nothing(folder, monkeypatch, expected):
    results("--no-cache")
    monkeypatch.setenv("FUSEC_CACHE_MB", "0")
    assert (results(), info()["state"]) == (expected, "off")
    assert fusec("cache", "clear") == "deleted 0 entries, 0.0 MB\n"
    assert not folder.parent.exists()


def test_info_and_clear(folder):
    results()
    report = info()
    assert report.pop("bytes") >= sum(path.stat().st_size for path in entries(folder)) > 0
    count = len(entries(folder))
    assert report == {"folder": str(folder), "state": "on", "entries": count, "limit_bytes": 2**28}
    assert f"entries  {count}\n" in fusec("cache", "info")
    assert fusec("cache", "clear").startswith(f"deleted {count} entries")
    assert not list(folder.iterdir())


NEGATE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.negf %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


@pytest.mark.parametrize("cache", [True, False])
def test_the_package_uses_it(cache, folder):
    import fusec as package

    package.compile(NEGATE, cache=cache)(np.float32([1, 2]))
    assert len(entries(folder)) == int(cache)
