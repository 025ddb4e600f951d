"""Cuts text into sentences, and has eSpeak NG transcribe them."""

import re
import shutil
import subprocess
import textwrap
import unicodedata
from collections.abc import Iterator

# A voice's time and memory grow with the square of a sentence's length.
MOST_CHARACTERS = 400


def sentences(text: str) -> Iterator[str]:
    for paragraph in re.split(r"\n\s*\n", text):
        for sentence in re.split(r"(?<=[.!?])\s+", paragraph):
            yield from textwrap.wrap(sentence, MOST_CHARACTERS)


def as_plain_text(text: str) -> str:
    """eSpeak takes control characters for commands, and what is in [[ ]] for phonemes."""
    return re.sub(r"[\x00-\x1f\x7f\[\]]", " ", text)


class Espeak:
    def __init__(self, language: str) -> None:
        if not re.fullmatch(r"[a-z][\w-]*", language, re.ASCII):
            raise ValueError(f"the voice's settings name {language!r}, which is no language")
        program = shutil.which("espeak-ng")
        if not program:
            raise FileNotFoundError(
                "espeak-ng, which turns words into phonemes, is not on the PATH; "
                "on Debian, install it with: apt-get install espeak-ng"
            )
        self.command = [program, "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]

    def transcribe(self, sentence: str) -> str:
        """eSpeak leaves out the punctuation, from which a voice takes its pauses and its melody."""
        clauses = []
        for clause in re.split(r"(?<=[,;:])\s+", as_plain_text(sentence).strip()):
            if words := self.transcribe_words(clause):
                clauses.append(words + (clause[-1] if clause[-1] in ",;:.!?" else ""))
        return unicodedata.normalize("NFD", " ".join(clauses))

    def transcribe_words(self, words: str) -> str:
        done = subprocess.run(self.command, input=f"{words}\n".encode(), capture_output=True)
        if done.returncode:
            raise OSError(f"espeak-ng failed: {done.stderr.decode(errors='replace').strip()}")
        # It notes a change of language in parentheses.
        return " ".join(re.sub(r"\([^)]*\)", "", done.stdout.decode(errors="replace")).split())
