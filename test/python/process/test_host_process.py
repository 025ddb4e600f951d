"""fusec inside other people's processes. The hosts are in host_cases.py."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from artifact_support import LIBRARY as LINK_LIBRARY
from artifact_support import RUNTIME, SOFTMAX, STRICT, export, output_of
from host_support import ENDLESS, in_fresh_process
from suite import ROOT, full_only

COMMAND = ROOT / "build" / "bin" / "fusec"
LIBRARY = ROOT / "build" / "lib" / "libfusec.so"
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")


@pytest.fixture(params=["gnu", "installed"])
def openmp(request, monkeypatch):
    """Under conda, the libgomp.so.1 that is installed is LLVM's runtime."""
    # Importing scikit-learn sets it, and that runtime then hangs in a child's exit by itself.
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)
    if request.param == "gnu":
        monkeypatch.setenv("LD_PRELOAD", output_of("gcc", "-print-file-name=libgomp.so.1").strip())


def test_fork_while_another_thread_compiles():
    in_fresh_process("fork_while_compiling", "own")


def test_fork_while_another_thread_compiles_beside_openmp(openmp):
    in_fresh_process("fork_while_compiling", "libgomp")


def test_a_first_import_in_a_child_whose_parent_used_openmp(openmp):
    in_fresh_process("import_after_fork")


def test_a_first_compile_in_a_daemonic_worker():
    in_fresh_process("first_compile_in_daemon")


@full_only
def test_a_first_compile_in_a_data_loader():
    in_fresh_process("first_compile_in_data_loader")


def test_exit_while_another_thread_compiles():
    in_fresh_process("exit_while_compiling", LIBRARY)


@pytest.mark.parametrize("activity", ["run_a_kernel", "sleep_in_a_hook", "compile_stencils"])
def test_exit_while_another_thread_works(activity):
    in_fresh_process("exit_while", activity)


@pytest.mark.parametrize("moment", [0, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25])
def test_exit_during_the_first_compile_by_halide(moment):
    in_fresh_process("exit_in_the_first_stencil_compile", moment)


@pytest.mark.parametrize("host", ["last-calls", "fork-in-handler", "fork-beside-lent-threads"])
def test_a_host_in_c(host, tmp_path):
    source = Path(__file__).parent / "host_inputs" / "hosts.c"
    flags = ["-std=c99", *STRICT, "-pthread", f"-I{ROOT}/include"]
    output_of("cc", *flags, source, *LINK_LIBRARY, "-o", tmp_path / "hosts")
    output_of(tmp_path / "hosts", host, timeout=300)


def test_the_floating_point_mode_is_kept_and_no_spare_lane_traps():
    in_fresh_process("trap_float_exceptions")


@pytest.mark.parametrize("case", ["interrupt_at_the_start", "interrupt_under_asyncio"])
def test_ctrl_c_is_not_lost(case):
    in_fresh_process(case)


def test_ctrl_c_ends_a_call_and_the_program_goes_on():
    in_fresh_process("interrupt_a_run")


@pytest.mark.parametrize(
    ("handler", "printed"), [("default", "True\nTrue\n"), ("own", "noted\nFalse\nFalse\n")]
)
def test_ctrl_c_ends_a_compile_unless_it_is_handled(handler, printed, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "cache"))
    assert in_fresh_process("interrupt_a_compile", handler) == printed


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


@needs_two_cores
@pytest.mark.parametrize("threads", [1, 2])
def test_omp_num_threads_bounds_the_pool(threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    assert in_fresh_process("count_new_threads") == f"{threads - 1}\n"


@needs_two_cores
@pytest.mark.parametrize("cores", [1, 2])
def test_a_cgroups_quota_bounds_the_pool(cores, monkeypatch):
    """The quota is a plain file, mounted in a namespace of the host's own."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"""mount -t tmpfs tmpfs /sys/fs/cgroup; mkdir /sys/fs/cgroup/cpu
        echo {cores}00000 100000 | tee /sys/fs/cgroup/cpu.max > /sys/fs/cgroup/cpu/cpu.max"""
    if subprocess.run([*shell, mount], capture_output=True).returncode != 0:
        pytest.skip("this system lets no user mount a file system")
    under = [*shell, f'{mount}; exec "$0" "$@"']
    assert in_fresh_process("count_new_threads", under=under) == f"{cores - 1}\n"


@needs_two_cores
def test_a_bound_openmp_team_is_used_whole(openmp, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert in_fresh_process("work_beside_a_bound_team") == "True\n"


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
