"""The published speech models, and examples/speak."""

import json
import shutil
import subprocess
import sys
import wave

import fusec
import numpy as np
import pytest
from onnx_support import parse, run_reference
from suite import ROOT, full_only

from examples.speak import __main__ as speak
from examples.speak.phonemes import MOST_CHARACTERS, Espeak, sentences
from examples.speak.voice import Voice, find_files

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")

# It has Piper's inputs, and gives as many samples as its numbers add up to.
HUM = """(int64[1, n] input, int64[1] input_lengths, float[3] scales) => (float[?] output)
    <float zero = {0}, float one = {1}, int64 second = {1}> {
    total = ReduceSum<keepdims = 0>(input) real = Cast<to = 1>(total) slow = Gather(scales, second)
    end = Mul(real, slow) times = Range(zero, end, one) output = Sin(times) }"""


@pytest.fixture
def voice(tmp_path):
    settings = {
        "audio": {"sample_rate": 100},
        "espeak": {"voice": "en"},
        "inference": {"noise_scale": 0, "length_scale": 1, "noise_w": 0},
        "num_speakers": 1,
        "phoneme_type": "text",
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [10], "b": [100]},
    }
    (tmp_path / "hum.onnx").write_bytes(parse(HUM))
    (tmp_path / "hum.onnx.json").write_text(json.dumps(settings))
    return tmp_path / "hum.onnx"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["speak", *map(str, arguments)])
    speak.main()


def test_the_example_writes_each_sentence_and_a_pause(monkeypatch, voice, tmp_path):
    run(monkeypatch, "--voice", voice, "-o", tmp_path / "a.wav", "--speed=0.5", "Ab! ??? a", "$a")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (100, 2 * 113 + 20 + 2 * 23 + 20)
        samples = np.frombuffer(file.readframes(226), "<i2")
    np.testing.assert_allclose(samples / 32767, np.sin(np.arange(226)), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["..."], "nothing to say"),
        (["a", "--speaker=3"], "no speaker '3'"),
        (["a", "--voice=missing.onnx"], "neither a file nor a name"),
        (["a", f"--voice={__file__}"], "must hold the settings"),
        (["a", "-o", "."], "cannot write"),
    ],
)
def test_the_example_reports_errors_and_keeps_the_file(monkeypatch, voice, arguments, message):
    output = voice.with_name("kept.wav")
    output.write_text("as it was")
    with pytest.raises(SystemExit, match=message):
        run(monkeypatch, "--voice", voice, "-o", output, *arguments)
    assert output.read_text() == "as it was"


def test_the_example_says_how_to_get_espeak(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="apt-get install espeak-ng"):
        Espeak("en")


def test_long_sentences_are_cut():
    parts = list(sentences("One. Two\nthree\n\n" + "word " * 200))
    assert parts[:2] == ["One.", "Two three"] and max(map(len, parts)) <= MOST_CHARACTERS
    assert " ".join(parts[2:]).split() == ["word"] * 200


@needs_espeak
def test_text_stays_text():
    transcribe = Espeak("en").transcribe
    assert transcribe("Yes, no?") == f"{transcribe('yes')}, {transcribe('no')}?"
    assert transcribe("--version").endswith(transcribe("version"))
    assert transcribe("[[hello]]") == transcribe("\x01 hello") == transcribe("hello")


@full_only
@pytest.mark.parametrize("name", ["en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high"])
def test_one_compilation_of_piper_serves_every_length(name, tmp_path):
    path = str(find_files(name)[0])
    program = fusec.compile(path, save_graphs=tmp_path)
    (tmp_path / "0-imported.mlir").unlink()
    for lengths in [40], [1], [2], [5], [9, 6]:
        inputs = {
            "input": np.random.default_rng(0).integers(14, 39, (len(lengths), lengths[0])),
            "input_lengths": np.int64(lengths),
            "scales": np.float32([0, 1, 0]),
        }
        (got,), (wanted,) = program(**inputs), run_reference(path, inputs)
        assert got.shape == wanted.shape
        assert np.linalg.norm(got - wanted) < 2e-3 * np.linalg.norm(wanted)
    assert not (tmp_path / "0-imported.mlir").exists()


@full_only
@needs_espeak
def test_the_example_speaks(tmp_path):
    command = [sys.executable, "-m", "examples.speak", "--seed=1", "-o", tmp_path / "a.wav"]
    subprocess.run(command, input=b"Glue the sheet.", cwd=ROOT, check=True)
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert 0.6 < file.getnframes() / file.getframerate() < 2.5
        sound = file.readframes(file.getnframes())
    again = Voice("en_US-ljspeech-medium", None, 0, 1).say("Glue the sheet.", 1)
    assert sound.startswith(speak.to_pcm(again))


@full_only
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_one_compilation_of_kokoro_serves_every_length(file, tmp_path):
    from huggingface_hub import hf_hub_download

    def levels(sound):
        """Of each 50 ms, in decibels. The samples themselves depend on rounding noise."""
        power = np.mean(sound[0, : sound.size // 1200 * 1200].reshape(-1, 1200) ** 2, axis=1)
        return 10 * np.log10(power + 1e-3 * power.max())

    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}")
    program = fusec.compile(path, save_graphs=tmp_path)
    (tmp_path / "0-imported.mlir").unlink()
    style = np.random.default_rng(14).standard_normal((1, 256), np.float32) / 4
    for ids in [0, 92, 54, 156, 63, 158, 4, 0], [83]:
        inputs = {"input_ids": np.int64([ids]), "style": style, "speed": np.float32([1])}
        (got,), (wanted,) = program(**inputs), run_reference(path, inputs)
        if "quantized" in file:
            # One level that rounds the other way changes the later ones, and so the durations.
            assert got.size == pytest.approx(wanted.size, rel=0.1)
            assert levels(got).mean() == pytest.approx(levels(wanted).mean(), abs=2)
        else:
            assert got.shape == wanted.shape
            assert np.abs(levels(got) - levels(wanted)).mean() < 2
    assert not (tmp_path / "0-imported.mlir").exists()
