"""Runs the commands and the code of the two guides."""

import re
import shlex

import pytest
from diagnosis_support import attempt, with_fault, write_small_model
from suite import ROOT

GUIDES = ["wrong-result.md", "slow-model.md"]


def blocks(guide, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.S)
    assert found
    return found


def commands(guide):
    lines = "".join(blocks(guide, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("guide", GUIDES)
def test_commands(guide, tmp_path):
    write_small_model(tmp_path)
    for words in commands(guide):
        if words[1] in ("bench", "stress"):
            words += ["--seconds", "0"]
        result = attempt(*words, cwd=tmp_path)
        assert result.returncode == 0, (words, result.stderr)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("guide", GUIDES)
def test_code(guide, tmp_path, monkeypatch):
    import torch
    from torch_support import falling_back

    monkeypatch.chdir(tmp_path)
    names = {"model": torch.nn.LayerNorm(8), "x": torch.randn(4, 8)}
    with falling_back():
        exec("".join(blocks(guide, "python")), names)
    assert names["calls"]


def test_the_wrong_result_is_found_as_the_guide_shows(tmp_path):
    write_small_model(tmp_path)
    faulty = with_fault("fusion", tmp_path)
    verify, carry_on, *_ = commands(GUIDES[0])
    result = attempt(*faulty, *verify, cwd=tmp_path)
    assert result.returncode == 1
    for line in blocks(GUIDES[0], "text")[0].splitlines():
        assert line.removesuffix("...") in result.stdout

    assert attempt(*faulty, "fusec", "verify", *carry_on[2:], cwd=tmp_path).returncode == 0
    repeat = (tmp_path / "repro" / "repro.mlir").read_text().splitlines()[0].split()[1:]
    assert attempt(*repeat, cwd=tmp_path / "repro").returncode == 0
    assert "DIFFERS" in attempt(*faulty, *repeat, "--no-bisect", cwd=tmp_path / "repro").stdout
