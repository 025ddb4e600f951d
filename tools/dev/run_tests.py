#!/usr/bin/env python3
"""Runs GoogleTest, lit and pytest on a finished build, and ends with their total."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
REPORTS = BUILD / "test" / "reports"
CORES = len(os.sched_getaffinity(0))

# CTest prints two lines for each test that passes.
PROGRESS = re.compile(r" *Start +\d+: | *\d+/\d+ Test +#\d+: .* Passed ")


def runners() -> Iterator[tuple[str, list[str], str]]:
    """Each runner's name, command, and option that takes the path of a JUnit report."""
    # CTest gives each test a process, so that a crash costs only that test.
    ctest = ["ctest", "--test-dir", str(BUILD), "-L", "unit", f"-j{CORES}", "--output-on-failure"]
    yield "GoogleTest", [*ctest, "--no-tests=error"], "--output-junit"
    suites = [suite for suite in ("test/lit", "examples/lit") if (ROOT / suite).is_dir()]
    yield "lit", ["lit", "-sv", f"-j{CORES}", *suites], "--xunit-xml-output"
    if (ROOT / "test" / "python").is_dir():
        python = str(BUILD / "env" / "bin" / "python")
        yield "pytest", [python, "-m", "pytest", "-q", f"-n{CORES}"], "--junitxml"


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "disabled":
        return "skipped"
    return "passed"


def run(command: list[str], report: Path) -> Counter[str]:
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            if not PROGRESS.match(line):
                print(line, end="", flush=True)
    try:
        counts = Counter(map(outcome, ElementTree.parse(report).iter("testcase")))
    except (OSError, ElementTree.ParseError) as error:
        print(f"no usable report: {error}")
        return Counter(failed=1)
    if process.returncode != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main() -> int:
    shutil.rmtree(REPORTS, ignore_errors=True)
    REPORTS.mkdir(parents=True)
    llvm_tools = (BUILD / "test" / "llvm-tools").read_text().strip()
    os.environ["PATH"] = os.pathsep.join([str(BUILD / "bin"), llvm_tools, os.environ["PATH"]])
    # The suites set FUSEC_CACHE_DIR to this. Old entries would leave code generation untested.
    shutil.rmtree(BUILD / "test" / "cache", ignore_errors=True)

    total: Counter[str] = Counter()
    for name, command, report_option in runners():
        print(f"\n== {name}", flush=True)
        report = REPORTS / f"{name}.xml"
        total += run([*command, report_option, str(report)], report)

    line = f"{total['passed']} passed, {total['failed']} failed"
    if total["skipped"]:
        line += f", {total['skipped']} skipped"
    (REPORTS / "total").write_text(line + "\n")
    print(f"\n{line}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
