"""A published voice as a shared library: sizes from data and random numbers, with no compiler."""

import subprocess

import numpy as np
import pytest
from artifact_support import STRICT, export, output_of
from onnx_support import run_reference
from suite import ROOT, full_only

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@full_only
def test_piper_runs_from_c(tmp_path):
    from huggingface_hub import errors, hf_hub_download

    try:
        model = ROOT / hf_hub_download("rhasspy/piper-voices", VOICE)
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"{VOICE} cannot be downloaded: {error}")
    library = export(model, tmp_path / "piper.so")
    source = ROOT / "test" / "python" / "support" / "artifact_inputs" / "piper.c"
    output_of("cc", "-std=c99", *STRICT, f"-I{tmp_path}", source, library, "-o", tmp_path / "say")

    def say(ids, seed, noise):
        command = [tmp_path / "say", *map(str, [seed, noise, *ids])]
        result = subprocess.run(command, capture_output=True, check=True)
        mapped = {line.rpartition(b"/")[2] for line in result.stderr.splitlines()}
        assert b"piper.so" in mapped
        assert not [name for name in mapped if name.startswith((b"libfusec", b"libLLVM"))]
        return np.frombuffer(result.stdout, np.float32)

    for length in (1, 9, 60):
        ids = np.random.default_rng(length).integers(14, 39, length)
        inputs = {"input": ids[None], "input_lengths": np.int64([length])}
        (wanted,) = run_reference(str(model), inputs | {"scales": np.float32([0, 1, 0])})
        got = say(ids, 0, 0)
        assert got.size == wanted.size
        assert np.linalg.norm(got - wanted.ravel()) < 2e-3 * np.linalg.norm(wanted)

    first, again, other = (say(ids, seed, 0.6).tobytes() for seed in (1, 1, 2))
    assert first == again != other
