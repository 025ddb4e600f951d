"""What the graph passes make of branches and loops, and how the reports show them."""

import json

import fusec
import numpy as np
import pytest
from artifact_support import output_of
from suite import ROOT

OPT = ROOT / "build" / "bin" / "fusec-opt"
TYPES = """
!i = tensor<i64>
!h = tensor<2x32xf32>
!w = tensor<32x32xf32>
!xs = tensor<?x2x32xf32, #fuse.sizes<n>>
"""

# A recurrent net over the first rows, with one of two activations.
NET = (
    TYPES
    + """!ys = tensor<?x2x32xf32, #fuse.sizes<k>>
func.func @main(%xs: !xs, %count: !i, %smooth: tensor<i1>, %w: !w {fuse.frozen},
                %u: !w {fuse.frozen}) -> !ys
    attributes {fuse.symbols = #fuse.symbols<k below n + 1>} {
  fuse.read_sizes ["k"] = %count : !i loc("length")
  %zeros = arith.constant dense<0.0> : !h
  %last, %ys = fuse.loop "t" to k (%zeros : !h) -> !h, !ys {
  ^bb0(%h: !h):
    %x = fuse.view %xs (i, j) -> (t, i, j) : !xs -> !h
    %p = fuse.contract "mk,kn->mn" %x, %w : !h, !w -> !h
    %q = fuse.contract "mk,kn->mn" %h, %u : !h, !w -> !h
    %sum = arith.addf %p, %q : !h
    %next = fuse.if %smooth -> !h {
      %a = fuse.composite "sigmoid"(%sum) : (!h) -> !h
      fuse.yield %a : !h
    } else {
      %b = math.sin %sum : !h
      fuse.yield %b : !h
    }
    fuse.yield %next, %next : !h, !h
  } loc("net")
  return %ys : !ys
}"""
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def net_inputs(count=5, smooth=True):
    return (
        normal(7, 2, 32),
        np.array(count),
        np.array(smooth),
        normal(32, 32) / 8,
        -normal(32, 32) / 9,
    )


def check_net(program):
    for count, smooth in [(5, True), (7, False), (0, True)]:
        xs, _, _, w, u = inputs = net_inputs(count, smooth)
        h, expected = np.zeros((2, 32)), np.empty((count, 2, 32))
        for t in range(count):
            total = xs[t] @ w + h @ u
            h = expected[t] = 1 / (1 + np.exp(-total)) if smooth else np.sin(total)
        np.testing.assert_allclose(program(*inputs)[0], expected, atol=1e-5)


def test_each_saved_step_compiles_again(tmp_path):
    check_net(fusec.compile(NET, save_graphs=tmp_path))
    steps = sorted(tmp_path.iterdir())
    output_of(OPT, steps[-1], "--emit-bytecode", "-o", tmp_path / "last.mlirbc")
    for path in [*steps, tmp_path / "last.mlirbc"]:
        check_net(fusec.compile(path))


@pytest.mark.parametrize("options", [{"fuse": False}, {"target": "cuda-sim"}])
def test_other_ways_to_compile(options):
    check_net(fusec.compile(NET, **options))


def test_explain_shows_the_regions(tmp_path):
    program = fusec.compile(NET)
    report = program.explain(*net_inputs(), html=tmp_path / "page", dot=tmp_path / "dot")
    assert [(c["name"], c["within"]) for c in report["control"]] == [
        ("read_0", []),
        ("loop_1", []),
        ("branch_2", ["loop_1"]),
    ]
    assert [(k["kind"], k["within"]) for k in report["kernels"] if k["kind"] != "copy"] == [
        ("matmul", []),
        ("matmul", ["loop_1"]),
        ("elementwise", ["loop_1", "branch_2 then"]),
        ("elementwise", ["loop_1", "branch_2 else"]),
    ]
    assert sum(kernel["name"].startswith("pack") for kernel in report["init"]) == 2
    assert report["dims"] == {"n": 7}
    assert 'subgraph "cluster branch_2 else"' in (tmp_path / "dot").read_text()
    text = program.text("explain", *net_inputs())
    assert "loop_1: k steps, counted by t\n  from     node 'net'" in text
    assert "reads    state 0 of loop_1: f32[2, 32]" in text
    assert "depends on sizes that only a run can tell" in text


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_bench_and_verify_count_runs(target):
    program = fusec.compile(NET, target=target)
    within = {kernel["name"]: kernel["within"] for kernel in program.explain()["kernels"]}
    idle = [name for name, path in within.items() if "branch_2 else" in path]
    runs = {name: 5 if path else 1 for name, path in within.items() if name not in idle}

    options = fusec._program.c_options(json=True, seconds=0)
    timed = json.loads(program._report("bench", net_inputs(), {}, options))
    assert {kernel["name"]: kernel["runs"] for kernel in timed["kernels"]} == runs
    assert timed["not_run"] == idle

    checked = program.verify(*net_inputs())
    assert [kernel["name"] for kernel in checked["kernels"]] == list(runs)
    assert checked["kernels"][-1]["elements"] == 5 * 64
    assert (checked["not_run"], checked["outputs"][0]["unjudged"]) == (idle, 0)


def test_a_dry_run_says_what_it_guessed():
    report = fusec.dry_run(NET, dims={"n": 9})
    assert (report["dims"], report["guessed"]["k"]) == ({"n": 9}, 9)


def growing(end, read):
    """Appends a column in each step, to which `read` adds the last one."""
    condition = "" if "while" not in end else "%more,"
    return f"""
!i = tensor<i64>
!first = tensor<2x?xi64, #fuse.sizes<n>>
!list = tensor<2x?xi64, #fuse.sizes<p>>
!longer = tensor<2x?xi64, #fuse.sizes<p + 1>>
!all = tensor<2x?xi64, #fuse.sizes<r>>
!new = tensor<2x1xi64>
func.func @main(%first: !first, %count: !i) -> !all {{
  fuse.read_sizes ["k"] = %count : !i
  %zero = arith.constant dense<0> : !i
  %go = arith.cmpi slt, %zero, %count : !i
  %all = fuse.loop "t" {end} (%first : !first) binds ["p", "r"] -> !all {{
  ^bb0(%list: !list):
    %place = fuse.iota (i, j) -> (i + p) : !new
    %last = fuse.view %list (i, j) -> (i, p - 1) : !list -> !new
    %new = arith.addi %place, {"%last" if read else "%place"} : !new
    %longer = fuse.concat 1 %list, %new : !list, !new -> !longer
    %done = fuse.iota () -> (t + 1) : !i
    %more = arith.cmpi slt, %done, %count : !i
    fuse.yield {condition} %longer : {condition and "tensor<i1>,"} !longer
  }}
  return %all : !all
}}"""


@pytest.mark.parametrize("read", [False, True])
@pytest.mark.parametrize("end", ["to k", "to 50 while %go", "while %go"])
def test_state_that_grows(end, read):
    program = fusec.compile(growing(end, read))
    for count in (0, 1, 40):
        expected = first = np.arange(6).reshape(2, 3)
        for _ in range(count):
            place = np.arange(2)[:, None] + expected.shape[1]
            expected = np.hstack([expected, place + (expected[:, -1:] if read else place)])
        np.testing.assert_array_equal(program(first, np.array(count))[0], expected)
    in_loop = [op for k in program.explain()["kernels"] if k["within"] for op in k["ops"]]
    # Without a limit, nothing says how much room is needed.
    assert ("concat" in in_loop) == (read and end == "while %go")


def test_quantised_weights_stay_packed_in_a_loop():
    program = fusec.compile(
        TYPES
        + """!q = tensor<32x32xi8>
func.func @main(%h0: !h, %levels: !q {fuse.frozen}) -> !h {
  %whole = arith.sitofp %levels : !q to !w
  %scale = arith.constant dense<0.015625> : !w
  %w = arith.mulf %whole, %scale : !w
  %y = fuse.loop "t" to 3 (%h0 : !h) -> !h {
  ^bb0(%h: !h):
    %next = fuse.contract "mk,kn->mn" %h, %w : !h, !w -> !h
    fuse.yield %next : !h
  }
  return %y : !h
}"""
    )
    h, levels = normal(2, 32), (normal(32, 32) * 9).astype(np.int8)
    expected = h @ np.linalg.matrix_power(levels / 64, 3)
    np.testing.assert_allclose(program(h, levels)[0], expected, atol=1e-5)
    report = program.explain()
    assert [k["kind"] for k in report["kernels"] if k["within"]] == ["matmul"]
    assert report["init"]
    assert not any("f32" in result["type"] for k in report["init"] for result in k["results"])


def test_a_result_before_a_size_from_data_and_one_after_it():
    program = fusec.compile(
        TYPES
        + """!kept = tensor<?x2x32xf32, #fuse.sizes<k>>
func.func @main(%xs: !xs, %other: !xs, %count: !i) -> (!xs, !kept) {
  %early = arith.negf %other : !xs
  fuse.read_sizes ["k"] = %count : !i
  %late = fuse.view %xs (i, j, l) -> (i, j, l) : !xs -> !kept
  return %early, %late : !xs, !kept
}"""
    )
    xs = normal(5, 2, 32)
    early, late = program(xs, xs, np.array(3))
    np.testing.assert_array_equal(early, -xs)
    np.testing.assert_array_equal(late, xs[:3])


def test_each_call_of_a_function_has_symbols_of_its_own():
    program = fusec.compile("""
!i = tensor<i64>
func.func private @triangle(%count: !i) -> !i
    attributes {fuse.symbols = #fuse.symbols<k from 0 to 100>} {
  fuse.read_sizes ["k"] = %count : !i
  %y = fuse.loop "t" to k (%count : !i) -> !i {
  ^bb0(%sum: !i):
    %t = fuse.iota () -> (t) : !i
    %next = arith.addi %sum, %t : !i
    fuse.yield %next : !i
  }
  return %y : !i
}
func.func @main(%x: !i) -> !i {
  %once = call @triangle(%x) : (!i) -> !i
  %twice = call @triangle(%once) : (!i) -> !i
  return %twice : !i
}""")
    assert program(np.array(4))[0] == 55
    with pytest.raises(fusec.Error, match="100"):
        program(np.array(14))


def nested(depth):
    text = "%y0 = math.exp %x : tensor<f32>"
    for level in range(depth):
        text = f"""%y{level + 1} = fuse.if %c -> tensor<f32> {{
          {text}
          fuse.yield %y{level} : tensor<f32>
        }} else {{ fuse.yield %x : tensor<f32> }}"""
    return f"""func.func @main(%x: tensor<f32>, %c: tensor<i1>) -> tensor<f32> {{
      {text}
      return %y{depth} : tensor<f32>
    }}"""


def test_the_limit_on_nesting():
    assert fusec.compile(nested(64))(np.zeros((), np.float32), np.array(True))[0] == 1
    with pytest.raises(fusec.Error, match="nest more than 64 deep"):
        fusec.compile(nested(65))
