"""A Piper voice: an ONNX file and its settings, from the disk or from the Hugging Face hub."""

import json
import re
import unicodedata
from pathlib import Path

import fusec
import numpy as np

from .phonemes import Espeak

DEFAULT_VOICE = "en_US-ljspeech-medium"
REPOSITORY = "rhasspy/piper-voices"


def find_files(source: str) -> tuple[Path, Path]:
    """The network and its settings."""
    if Path(source).is_file():
        return Path(source), Path(f"{source}.json")
    parts = re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", source)
    if not parts:
        raise FileNotFoundError(f"{source} is neither a file nor a name such as {DEFAULT_VOICE}")
    from huggingface_hub import errors, hf_hub_download

    locale, language, speaker, quality = parts.groups()
    name = f"{language}/{locale}/{speaker}/{quality}/{source}.onnx"
    try:
        settings = hf_hub_download(REPOSITORY, f"{name}.json")
        return Path(hf_hub_download(REPOSITORY, name)), Path(settings)
    except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        raise FileNotFoundError(
            f"cannot get {source} from {REPOSITORY} on the hub; check the name, or give a file"
        ) from error


def speaker_number(speaker: str | None, names: dict[str, int], count: int) -> int:
    if speaker is None:
        return 0
    if speaker in names:
        return names[speaker]
    if not speaker.isdecimal() or int(speaker) >= count:
        raise ValueError(f"the voice has no speaker {speaker!r}; give a number under {count}")
    return int(speaker)


class Voice:
    def __init__(self, source: str, speaker: str | None, threads: int, seed: int | None) -> None:
        network, path = find_files(source)
        try:
            settings = json.loads(path.read_bytes())
            self.rate = int(settings["audio"]["sample_rate"])
            self.numbers = dict(settings["phoneme_id_map"])
            keys = ("noise_scale", "length_scale", "noise_w")
            self.scales = np.array([settings["inference"][key] for key in keys], np.float32)
            kind = settings.get("phoneme_type", "espeak")
            language = str(settings["espeak"]["voice"])
            speakers = dict(settings.get("speaker_id_map", {})), int(settings["num_speakers"])
            if not self.numbers.keys() >= set("^_$") or not 0 < self.rate < 2**20:
                raise KeyError
        except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path} must hold the settings of a Piper voice") from error
        if kind not in ("espeak", "text"):
            raise ValueError(f"{path} asks for phonemes of the type {kind!r}; choose another voice")
        self.espeak = Espeak(language) if kind == "espeak" else None
        number = speaker_number(speaker, *speakers)
        self.speaker = {"sid": np.array([number], np.int64)} if speakers[1] > 1 else {}
        self.program = fusec.compile(network, threads=threads, seed=seed)

    def ids(self, sentence: str) -> list[int]:
        """The signs that the voice knows, between marks for the start and the end."""
        plain = unicodedata.normalize("NFD", sentence.casefold())
        signs = self.espeak.transcribe(sentence) if self.espeak else plain
        known = "".join(sign for sign in signs if sign in self.numbers and sign not in "^_$")
        return [n for sign in "_".join(f"^{known}$") for n in self.numbers[sign]] if known else []

    def say(self, sentence: str, speed: float) -> np.ndarray:
        """One program serves every sentence, although only the network knows how long it sounds."""
        if not (ids := self.ids(sentence)):
            return np.zeros(0, np.float32)
        sound, *_ = self.program(
            input=np.array([ids], np.int64),
            input_lengths=np.array([len(ids)], np.int64),
            scales=self.scales / np.array([1, speed, 1], np.float32),
            **self.speaker,
        )
        return np.ravel(sound)
