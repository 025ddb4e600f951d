"""Hosts that each need a process of their own. Usage: host_cases.py FUNCTION [ARGUMENT]...

They import fusec themselves, since the moment of that matters to some.
"""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from host_support import (
    ENDLESS,
    chain,
    function,
    onnx_model,
    status_field,
    stencil_model,
    varied_chain,
)
from suite import FULL

# Long enough for a call to use every thread.
LONG = np.arange(1 << 19, dtype=np.float32) % 64


def compile_and_check(length, x=LONG, **options):
    import fusec

    program = fusec.compile(chain(length), cache=False, **options)
    assert (program(x)[0] == (length + 1) * x).all()
    return program


def keep_compiling():
    """Starts a daemon thread, and returns once that has compiled something."""
    started = threading.Event()

    def work():
        while compile_and_check(30, LONG[:8]):
            started.set()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    started.wait()
    return thread


def use_libgomp():
    gomp = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
    gomp.omp_set_num_threads(2)
    gomp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 0, 0)


def in_forked_child(work):
    warnings.simplefilter("ignore", DeprecationWarning)
    if (child := os.fork()) == 0:
        signal.alarm(120)
        work()
        # Through every handler of a normal exit.
        sys.exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, status


def fork_while_compiling(threads):
    openmp = threads == "libgomp"
    if openmp:
        use_libgomp()
    program = compile_and_check(2, threads=2, openmp=openmp)
    assert not (openmp and workers())
    compiler = keep_compiling()

    def work():
        assert (program(LONG)[0] == 3 * LONG).all()
        compile_and_check(3, threads=2, openmp=openmp)

    for _ in range(30 if FULL else 3):
        in_forked_child(work)
    assert compiler.is_alive()


def import_after_fork():
    use_libgomp()
    in_forked_child(lambda: compile_and_check(2, threads=2, openmp=True))


def first_compile_in_daemon():
    worker = multiprocessing.get_context("fork").Process(
        target=compile_and_check, args=[2], daemon=True
    )
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def first_compile_in_data_loader():
    import torch

    os.environ["FUSEC_STRICT"] = "1"
    torch.ones(1 << 22).exp()
    scale = torch.compile(lambda x: (x * 2 + 1).relu(), backend="fusec")
    loader = torch.utils.data.DataLoader(
        torch.arange(4.0).expand(1 << 18, 4).T, num_workers=2, batch_size=None, collate_fn=scale
    )
    assert [row.unique().item() for row in loader] == [1, 3, 5, 7]


def exit_while_compiling(path):
    # A slow handler of the host's runs after the library's own, which came later.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(300_000), None)
    library = ctypes.CDLL(path)
    model = chain(100).encode()

    def work():
        program, text = ctypes.c_void_p(), ctypes.c_void_p()
        size = ctypes.c_size_t(len(model))
        while True:
            assert library.fusec_compile_memory(model, size, None, None, ctypes.byref(program)) == 0
            library.fusec_report(
                program, b"asm", None, ctypes.c_size_t(0), None, ctypes.byref(text)
            )
            started.set()

    started = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    started.wait()
    # ctypes lets go of the GIL, so the other thread goes on throughout.
    libc.exit(0)


def exit_while(activity):
    import fusec

    started = threading.Event()

    def run_a_kernel():
        program = fusec.compile(ENDLESS)
        program(LONG[:5000])
        started.set()
        program(np.zeros(1 << 22, np.float32))

    def sleep_in_a_hook():
        program = compile_and_check(2)
        with fusec.hook(lambda _: time.sleep(0.001)):
            while program(LONG[:8]):
                started.set()

    def compile_stencils():
        while fusec.compile(stencil_model(), cache=False)(np.ones((1, 1, 99, 99), np.float32)):
            started.set()

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(300_000), None)
    threading.Thread(target=locals()[activity], daemon=True).start()
    assert started.wait(300)
    time.sleep(0.05)


def exit_in_the_first_stencil_compile(moment):
    """Exits `moment` seconds after Halide's library has appeared."""
    import fusec

    program = fusec.compile(stencil_model(), cache=False)
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(200_000), None)
    threading.Thread(
        target=program, args=[np.ones((1, 1, 99, 99), np.float32)], daemon=True
    ).start()
    while "libHalide" not in Path("/proc/self/maps").read_text():
        time.sleep(0.001)
    time.sleep(float(moment))
    libc.exit(0)


def press_ctrl_c_when(condition):
    def work():
        while not condition():
            time.sleep(0.002)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=work, daemon=True).start()


def is_interrupted(work):
    try:
        work()
    except KeyboardInterrupt:
        return True
    return False


def interrupt_a_run():
    import fusec

    program, x = fusec.compile(ENDLESS), np.zeros(1 << 22, np.float32)
    program(x[:5000])
    start = time.process_time()
    press_ctrl_c_when(lambda: time.process_time() > start + 0.3)
    assert is_interrupted(lambda: program(x))
    assert program(x[:9])[0].tolist() == [0] * 9


def interrupt_at_the_start():
    """The press comes within the first kernel, or its compile. Missed, it leaves hours of work."""
    import fusec

    program = fusec.compile(ENDLESS, cache=False)
    assert is_interrupted(lambda: with_presses([0.003], program))


def interrupt_under_asyncio():
    """Its handler only cancels the task, and raises at the second press."""
    import asyncio

    import fusec

    async def main():
        with_presses([0.3, 0.6], fusec.compile(ENDLESS))

    assert is_interrupted(lambda: asyncio.run(main()))


def with_presses(delays, program):
    x = np.zeros(1 << 22, np.float32)
    for delay in delays:
        threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
    program(x)


def trap_float_exceptions():
    import fusec

    program = fusec.compile(onnx_model("(float[n, m] x) => (float[] y) { y = Div(x, x) }"))
    x = np.full((3, 13), 1.5, np.float32)
    libm = ctypes.CDLL("libm.so.6")
    before, after = (ctypes.create_string_buffer(8) for _ in range(2))
    invalid_or_zero_divisor, toward_zero = 0x5, 0xC00
    libm.feclearexcept(invalid_or_zero_divisor)
    libm.feenableexcept(invalid_or_zero_divisor)
    libm.fesetround(toward_zero)
    libm.fegetmode(before)
    (y,) = program(x)
    libm.fegetmode(after)
    libm.fedisableexcept(invalid_or_zero_divisor)
    assert (y.tolist(), after.raw) == ([[1] * 13] * 3, before.raw)


def interrupt_a_compile(handler):
    import fusec

    if handler == "own":
        signal.signal(signal.SIGINT, lambda *_: print("noted"))
    length = 1000 if handler == "own" else 20_000
    program = fusec.compile(varied_chain(length)[0], threads=1)
    cache = Path(os.environ["FUSEC_CACHE_DIR"])
    press_ctrl_c_when(lambda: len(list(cache.glob("*.fusec"))) > 2)
    print(is_interrupted(lambda: program(LONG[:100])))
    print(len(list(cache.glob("*.fusec"))) < len(program.explain()["kernels"]))


def call_while_others_compile():
    program = compile_and_check(2)

    def work(thread):
        for turn in range(40 if FULL else 4):
            x = LONG[: 7 ** ((thread + turn) % 8)]
            if thread >= 8:
                compile_and_check(thread + turn, x)
            assert (program(x)[0] == 3 * x).all()

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(work, range(10)))


def workers():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "fusec-worker\n"]


def count_new_threads():
    before = int(status_field("Threads"))
    compile_and_check(2)
    print(int(status_field("Threads")) - before)


def work_beside_a_bound_team():
    import fusec

    use_libgomp()

    def others_time():
        return time.process_time() - time.thread_time()

    program = fusec.compile(ENDLESS, openmp=True)
    program(LONG[:5000])
    before, own = others_time(), time.thread_time()
    program(LONG[:30_000])
    print(others_time() - before > 0.05 * (time.thread_time() - own))


def idle():
    program = compile_and_check(2, threads=2)
    while not workers():
        program(LONG)
    (worker,) = workers()
    while status_field("State", f"self/task/{worker.name}") != "S":
        time.sleep(0.01)
    time.sleep(0.01)
    wakings = status_field("voluntary_ctxt_switches", f"self/task/{worker.name}")
    time.sleep(0.1)
    assert status_field("State", f"self/task/{worker.name}") == "S"
    assert status_field("voluntary_ctxt_switches", f"self/task/{worker.name}") == wakings


def leave_the_host_alone(folder):
    def state():
        files = len(os.listdir("/proc/self/fd"))
        return [files, os.getcwd(), *map(status_field, ["SigBlk", "SigIgn", "SigCgt", "Umask"])]

    import fusec  # noqa: F401

    # The C library takes two signals for itself when the first thread starts.
    threading.Thread().start()
    before = state()
    compile_and_check(2, save_graphs=folder)
    assert state() == before


def unload(path):
    import _ctypes

    library = ctypes.CDLL(path)
    _ctypes.dlclose(library._handle)
    print(Path(path).name in Path("/proc/self/maps").read_text())


def footprint():
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    files = len(os.listdir("/proc/self/fd"))
    return np.array([int(status_field("Threads")), files, mappings, int(status_field("VmRSS"))])


def assert_levels_off(step, count):
    """After a fifth of the steps, the rest may add no thread or file, 8 mappings and 4 MB."""
    for index in range(count):
        if index == count // 5:
            early = footprint()
        step(index)
    growth = footprint() - early
    print("threads, files, mappings, kB:", growth)
    assert (growth <= [0, 0, 8, 4096]).all(), growth


def level_off():
    program = compile_and_check(2)
    assert_levels_off(lambda i: compile_and_check(1 + i % 7), 500 if FULL else 50)
    small = LONG[:8]
    assert_levels_off(lambda _: program(small), 1_000_000 if FULL else 200_000)
    sizes = np.random.default_rng(0).permutation(1000) * 30
    assert_levels_off(lambda i: program(LONG[: sizes[i]]), 1000)
    # These reach the store of freed blocks, which keeps a few of each class of sizes.
    for size in sizes:
        program(LONG[: 16 * size])
    assert_levels_off(lambda i: program(LONG[: 16 * sizes[-i] + 1]), 1000)


def on_small_stack(length):
    import fusec

    text, ops = varied_chain(int(length))
    x = expected = np.float32([-3, -1, 0, 1, 2, 5, 7])
    for op in ops:
        expected = {"addf": np.add, "subf": np.subtract, "maximumf": np.maximum}[op](expected, x)
    threading.stack_size(256 << 10)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: fusec.compile(text, threads=1, cache=False)(x)[0]).result()
    assert (result == expected).all()


def rotate(count):
    """Prints the launches, the bytes of fused IR, and the kilobytes and CPU ms that it all took."""
    import fusec

    lines = []
    for i in range(int(count)):
        lines += [
            f"%gb{i} = arith.mulf %g, %b{i} : !t",
            f"%ga{i} = arith.mulf %g, %a{i} : !t",
            f"%a{i + 1} = arith.addf %a{i}, %gb{i} : !t",
            f"%b{i + 1} = arith.subf %b{i}, %ga{i} : !t",
        ]
    a, b, g = np.random.default_rng(0).uniform(0, [[1], [1], [0.01]], (3, 99)).astype(np.float32)
    compile_and_check(1, a[:0])
    before, start = int(status_field("VmHWM")), time.process_time()
    text = function(lines, ["%a0", "%b0", "%g"], [f"%a{count}", f"%b{count}"])
    program = fusec.compile(text, cache=False, threads=1)
    results = program(a, b, g)
    grown = int(status_field("VmHWM")) - before
    taken = round(1000 * (time.process_time() - start))
    for _ in range(int(count)):
        a, b = a + g * b, b - g * a
    assert np.array_equal(results, [a, b])
    print(len(program.explain()["kernels"]), len(program.text("fused")), grown, taken)


def run_out_of_memory():
    import fusec

    program = compile_and_check(2)
    huge = np.broadcast_to(LONG[:1], 1 << 30)
    room = (int(status_field("VmSize")) << 10) + (32 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (room + (1 << 30), resource.RLIM_INFINITY))
    for work in (lambda: program(huge), lambda: fusec.compile(chain(2))):
        try:
            work()
        except MemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert (program(LONG)[0] == 3 * LONG).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
