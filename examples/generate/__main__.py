"""Chats with SmolLM2-135M-Instruct in 4 bits: python -m examples.generate

Ctrl-C stops an answer. At the prompt, Ctrl-C or Ctrl-D ends the chat.
"""

import argparse
import io
import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import fusec
from tokenizers.decoders import DecodeStream

from .decoder import Decoder
from .model import DEFAULT_MODEL, ModelFiles
from .template import Template


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def temperature(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be 0 or more, got {text}")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.generate", description=__doc__)
    add = parser.add_argument
    add("message", nargs="*", help="answer this and stop; without it, each line of input is one")
    add("--model", default=DEFAULT_MODEL, help="a folder, or a name on the Hugging Face hub")
    add("--max-tokens", type=positive, default=256, help="the most tokens in an answer (256)")
    add("--temperature", type=temperature, default=0.0, help="0 takes the likeliest token (0)")
    add("--threads", type=positive, help="the most threads to use (every usable core)")
    return parser


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def read_messages() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    with suppress(EOFError):
        while sys.stdin:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(c for c in text if c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f"))


class Chat:
    def __init__(self, files: ModelFiles, args: argparse.Namespace) -> None:
        self.template = Template(files)
        self.context = files.context_length()
        self.decoder = Decoder(files.network(), args.threads or 0, args.temperature)
        self.max_tokens = args.max_tokens

    def answer(self, message: str) -> None:
        prompt = self.template.turn(message, is_first=not self.decoder.tokens)
        if len(self.decoder.tokens) + len(prompt) >= self.context:
            prompt = self.template.turn(message, is_first=True)
            if len(prompt) >= self.context:
                return note(f"[that has {len(prompt)} tokens, and the model takes {self.context}]")
            note("[the chat is too long for the model, so it starts again]")
            self.decoder.forget()
        self.decoder.tokens += prompt
        self.stream(min(self.max_tokens, self.context - len(self.decoder.tokens)))

    def stream(self, most: int) -> None:
        # A character may take several tokens.
        text = DecodeStream(skip_special_tokens=True)
        times = [time.perf_counter()]
        with suppress(KeyboardInterrupt):
            for _ in range(most):
                token = self.decoder.predict()
                times.append(time.perf_counter())
                # The template ends the answer, whatever has stopped it.
                if token in self.template.end_tokens:
                    break
                self.decoder.tokens.append(token)
                piece = text.step(self.template.tokenizer, token) or ""
                print(printable(piece), end="", flush=True)
        print(flush=True)
        if len(times) > 2:
            rate = (len(times) - 2) / (times[-1] - times[1])
            first = 1000 * (times[1] - times[0])
            note(
                f"[{len(times) - 1} tokens: {first:.0f} ms to the first, then {rate:.0f} tokens/s]"
            )


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    given = " ".join(args.message).encode(errors="replace").decode()
    try:
        chat = Chat(ModelFiles(args.model), args)
        for message in [given] if args.message else read_messages():
            chat.answer(message)
    except KeyboardInterrupt:
        note("")
        sys.exit(130)
    except BrokenPipeError:
        sys.stdout = None
        sys.exit(1)
    except (OSError, ValueError, ImportError, fusec.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
