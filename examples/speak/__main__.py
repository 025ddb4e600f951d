"""Turns text into a WAV file with a Piper voice: python -m examples.speak Hello there"""

import argparse
import math
import sys
import tempfile
import time
import wave
from collections.abc import Iterable
from pathlib import Path

import fusec
import numpy as np

from .phonemes import sentences
from .voice import DEFAULT_VOICE, Voice

PAUSE_SECONDS = 0.2


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def speed(text: str) -> float:
    if not 0.25 <= float(text) <= 4:
        raise argparse.ArgumentTypeError(f"must be from 0.25 to 4, got {text}")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.speak", description=__doc__)
    add = parser.add_argument
    add("text", nargs="*", help="what to say; without it, the standard input")
    add("-o", "--output", type=Path, default="speech.wav", help="the file to write (speech.wav)")
    add("--voice", default=DEFAULT_VOICE, help=f"an .onnx file, or a name ({DEFAULT_VOICE})")
    add("--speaker", help="a name or a number, for a voice that has several")
    add("--speed", type=speed, default=1.0, help="2 speaks twice as fast (1)")
    add("--seed", type=int, help="makes the sound the same each time")
    add("--threads", type=positive, help="the most threads to use (every usable core)")
    return parser


def to_pcm(sound: np.ndarray) -> bytes:
    """At full scale, as Piper plays it."""
    peak = max(float(np.abs(sound).max(initial=0)), 0.01)
    if not math.isfinite(peak):
        raise ValueError("the voice gave samples that are not finite; try another")
    return bytes(np.round(sound * (32767 / peak)).astype("<i2").tobytes())


def write_wav(path: Path, rate: int, sounds: Iterable[np.ndarray]) -> float:
    """Gives the length in seconds. The file is replaced only once it is whole."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise OSError(f"cannot write {path}; name a file in an existing folder with --output")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft.wav")
        with wave.open(str(draft), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            for sound in sounds:
                file.writeframes(to_pcm(sound) + bytes(2 * round(PAUSE_SECONDS * rate)))
            frames = file.getnframes()
        if not frames:
            raise ValueError("there is nothing to say; give some words")
        draft.replace(path)
    return frames / rate


def main() -> None:
    args = make_parser().parse_args()
    try:
        given = " ".join(args.text).encode(errors="replace") or sys.stdin.buffer.read()
        start = time.perf_counter()
        voice = Voice(args.voice, args.speaker, args.threads or 0, args.seed)
        sounds = (voice.say(each, args.speed) for each in sentences(given.decode(errors="replace")))
        seconds = write_wav(args.output, voice.rate, filter(len, sounds))
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, ImportError, fusec.Error) as error:
        sys.exit(f"error: {error}")
    elapsed = time.perf_counter() - start
    print(f"{args.output}: {seconds:.1f} s of speech, made in {elapsed:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
