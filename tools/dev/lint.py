#!/usr/bin/env python3
"""Checks the given files, or all: clang-format, clang-tidy and layers for C++, ruff and mypy."""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build"
# `make python` builds the extension apart.
BUILDS = (BUILD, BUILD / "extension")
PYTHON_TOOLS = BUILD / "env" / "bin"
CLANG_FORMAT = "clang-format-22"
CLANG_TIDY = "clang-tidy-22"
TIDY_PLUGIN = BUILD / "lib" / "libtidy-scope.so"
CORES = len(os.sched_getaffinity(0))


def succeeds(command: Sequence[str | Path], files: Sequence[str | Path]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def project_files() -> list[Path]:
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [path for name in names.split("\0") if (path := ROOT / name).is_file()]


@dataclass(frozen=True)
class Unit:
    """One source file as the build compiles it."""

    build: Path
    source: Path
    command: str
    target: str

    @functools.cached_property
    def inputs(self) -> list[Path]:
        """Every file that the last compile read, those in the precompiled header too."""
        listing = output_of("ninja", "-C", self.build, "-t", "deps", self.target).splitlines()
        names = [line[4:] for line in listing if line[:4] == "    "]
        return [Path(os.path.normpath(self.build / name)) for name in names]


def built_units(build: Path, files: Sequence[Path]) -> list[Unit] | None:
    """The units that cover these files, up to date. A header goes with the sources near it."""
    if not succeeds(["ninja", "--quiet", "-C", build], ["build.ninja"]):
        return None
    folders = {file.parent for file in files if file.suffix == ".h"}
    stems = {file.with_suffix("") for file in files}
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.with_suffix("") in stems or source.parent in folders:
            target = os.path.relpath(build / object_of(entry["command"]), build)
            units.append(Unit(build, source, entry["command"], target))
    if not succeeds(["ninja", "--quiet", f"-j{CORES}", "-C", build], [u.target for u in units]):
        return None
    return [unit for unit in units if not set(files).isdisjoint(unit.inputs)]


def object_of(command: str) -> str:
    words = shlex.split(command)
    return words[words.index("-o") + 1]


@functools.cache
def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


class Tidy:
    """Runs clang-tidy, and remembers passes by content, so other clones share them."""

    def __init__(self) -> None:
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.passes = Path(cache_home) / "fusec-lint"
        self.passes.mkdir(parents=True, exist_ok=True)
        self.version = output_of(CLANG_TIDY, "--version")

    def key(self, unit: Unit) -> str:
        configs = [folder / ".clang-tidy" for folder in unit.source.parents]
        files = [*unit.inputs, HERE / "TidyScope.cpp", *filter(Path.exists, configs)]
        parts = [self.version, unit.command, *(f"{file} {digest_of(file)}" for file in files)]
        return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()

    def check(self, unit: Unit) -> bool:
        record = self.passes / self.key(unit)
        if record.exists():
            return True
        command = [
            CLANG_TIDY,
            "--quiet",
            f"--load={TIDY_PLUGIN}",
            f"-p={unit.build}",
            str(unit.source),
        ]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        record.touch()
        return True


def tidy(build: Path, files: Sequence[Path]) -> bool:
    units = built_units(build, files) if files else []
    if units is None:
        return False
    if units and not succeeds(["ninja", "--quiet", "-C", BUILD], ["tidy-scope"]):
        return False
    with ThreadPoolExecutor(CORES) as pool:
        results = list(pool.map(Tidy().check, units))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="files or folders")
    parser.add_argument("--format", action="store_true", help="reformat, and check nothing")
    arguments = parser.parse_args()
    chosen = [path.resolve() for path in arguments.files] or [ROOT]
    if missing := [path for path in chosen if not path.exists()]:
        parser.error(f"{missing[0]} does not exist")
    files = [file for file in project_files() if any(map(file.is_relative_to, chosen))]
    cpp = [file for file in files if file.suffix in (".c", ".cpp", ".h")]
    python = [file for file in files if file.suffix == ".py"]
    typed = [f for f in python if not f.is_relative_to(ROOT / "test") and f.name != "lit.cfg.py"]
    ruff = PYTHON_TOOLS / "ruff"

    if arguments.format:
        results = {
            "clang-format": succeeds([CLANG_FORMAT, "-i"], cpp),
            "import order": succeeds([ruff, "check", "--quiet", "--fix", "--select=I"], python),
            "ruff format": succeeds([ruff, "format", "--quiet"], python),
        }
    else:
        results = {
            "clang-format": succeeds([CLANG_FORMAT, "--dry-run", "--Werror"], cpp),
            "clang-tidy": all(tidy(build, cpp) for build in BUILDS if build.exists()),
            "layers": succeeds([sys.executable, HERE / "check_layers.py"], [ROOT] if cpp else []),
            "ruff check": succeeds([ruff, "check", "--quiet"], python),
            "ruff format": succeeds([ruff, "format", "--quiet", "--diff"], python),
            "mypy": succeeds([PYTHON_TOOLS / "mypy", "--no-error-summary"], typed),
        }
    failed = [name for name, passed in results.items() if not passed]
    verdict = f"{', '.join(failed)} failed" if failed else "clean"
    print(f"{len(cpp)} C++ and {len(python)} Python files: {verdict}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing; `make lint` sets up all that this needs")
