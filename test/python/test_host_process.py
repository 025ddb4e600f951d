"""fusec inside other people's processes. The hosts are in host_cases.py."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from artifact_support import RUNTIME, SOFTMAX, export, output_of
from host_support import ENDLESS, in_fresh_process
from onnx_support import ROOT, full_only

COMMAND = ROOT / "build" / "bin" / "fusec"
LIBRARY = ROOT / "build" / "lib" / "libfusec.so"


@pytest.mark.parametrize("threads", ["own", "libgomp"])
def test_fork_while_another_thread_compiles(threads):
    in_fresh_process("fork_while_compiling", threads)


def test_a_first_import_in_a_child_whose_parent_used_libgomp():
    in_fresh_process("import_after_fork")


def test_a_first_compile_in_a_daemonic_worker():
    in_fresh_process("first_compile_in_daemon")


@full_only
def test_a_first_compile_in_a_data_loader():
    in_fresh_process("first_compile_in_data_loader")


def test_exit_while_another_thread_compiles():
    in_fresh_process("exit_while_compiling", LIBRARY)


def test_ctrl_c_ends_a_call_and_the_program_goes_on():
    in_fresh_process("interrupt_a_run")


@pytest.mark.parametrize(
    ("handler", "printed"), [("default", "True\nTrue\n"), ("own", "noted\nFalse\nFalse\n")]
)
def test_ctrl_c_ends_a_compile_unless_it_is_handled(handler, printed, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "cache"))
    assert in_fresh_process("interrupt_a_compile", handler) == printed


@pytest.fixture(autouse=True)
def sigint_as_in_a_terminal():
    """A job in the background starts with SIGINT ignored, and its children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_the_command_and_leaves_no_output(tmp_path):
    (tmp_path / "model.mlir").write_text(ENDLESS)
    command = [COMMAND, "run", "model.mlir", "--dim", "n=4000000", "--output", "out"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        # Until it has worked for 0.3 s.
        while int(Path(f"/proc/{process.pid}/stat").read_text().split()[13]) < 30:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, os.listdir(tmp_path)) == (-signal.SIGINT, ["model.mlir"])


def test_ctrl_c_while_an_artifact_is_linked_leaves_nothing(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "cc").write_text('#!/bin/sh\nkill -INT $PPID\necho half > "$3"\n')
    (tmp_path / "cc").chmod(0o700)
    command = [COMMAND, "compile", SOFTMAX, "--emit=shared", "-o", tmp_path / "out" / "model.so"]
    status = subprocess.run(command, env={**os.environ, "PATH": str(tmp_path)}).returncode
    assert (status, os.listdir(tmp_path / "out")) == (-signal.SIGINT, [])


def test_eight_threads_call_while_others_compile():
    in_fresh_process("call_while_others_compile")


def test_one_cpu_that_is_not_the_first_gets_no_pool():
    last = max(os.sched_getaffinity(0))
    assert in_fresh_process("count_new_threads", under=["taskset", "-c", last]) == "0\n"


def test_omp_num_threads_bounds_the_pool(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert in_fresh_process("count_new_threads") == "0\n"


def test_an_idle_pool_never_wakes():
    in_fresh_process("idle")


def test_signal_handlers_and_files_are_left_as_they_were(tmp_path):
    in_fresh_process("leave_the_host_alone", tmp_path)


def test_a_library_with_the_pool_outlives_dlclose(tmp_path):
    """A host's own plugin too, for which nobody has thought of a linker flag."""
    plugin = tmp_path / "plugin.so"
    output_of("cc", "-shared", export(SOFTMAX, tmp_path / "softmax.o"), *RUNTIME, "-o", plugin)
    assert [in_fresh_process("unload", path) for path in (plugin, LIBRARY)] == ["True\n"] * 2


def test_threads_mappings_and_memory_level_off():
    print(in_fresh_process("level_off"))
