"""Each listing of the walkthrough is what the command above it prints."""

import re
import shlex
import subprocess

import pytest
from suite import ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "walkthrough.md").read_text(), re.S)
MODEL = BLOCKS[0][1]
STEPS = list(zip(BLOCKS[1::2], BLOCKS[2::2], strict=True))


def words(text):
    return " ".join(text.split())


def instructions(assembly):
    """LLVM tunes for this machine, which changes the registers and what comes between."""
    return " ... ".join(re.findall(r"^\s*(v\w+|reduce_\w+:)", assembly, re.M))


@pytest.mark.parametrize(("command", "listing"), STEPS, ids=[c.split()[-1] for (_, c), _ in STEPS])
def test_a_listing(command, listing, tmp_path):
    assert command[0] == "sh"
    program, *arguments = shlex.split(command[1])
    (tmp_path / "softmax.mlir").write_text(MODEL)
    output = subprocess.check_output(
        [ROOT / "build" / "bin" / program, *arguments], cwd=tmp_path, text=True
    )
    for alias, spelling in re.findall(r"^(!\w+) = (.*)", MODEL, re.M):
        output = output.replace(spelling, alias)

    language, shown = listing
    if language == "asm":
        shown, output = map(instructions, (shown, output))
    rest = words(output)
    for excerpt in map(words, shown.split("...")):
        assert excerpt in rest
        rest = rest.split(excerpt, 1)[1]
