"""Turns a user's message into tokens, with the model's chat template around it."""

import re

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from .model import ModelFiles

# These stand in for the messages while the template is rendered.
EARLIER, ANSWER, MESSAGE = "\0earlier\0", "\0answer\0", "\0message\0"


class Template:
    def __init__(self, files: ModelFiles) -> None:
        self.tokenizer = Tokenizer.from_str(files.text("tokenizer.json"))
        # So a message that spells a special token, such as the end of a turn, is still text.
        self.tokenizer.encode_special_tokens = True
        added = self.tokenizer.get_added_tokens_decoder()
        self.special = {token.content: number for number, token in added.items() if token.special}
        self.any_special = re.compile(f"({'|'.join(map(re.escape, self.special))})")

        settings = files.settings("tokenizer_config.json")
        self.variables = {key: value for key, value in settings.items() if key.endswith("_token")}
        source = settings.get("chat_template") or files.text("chat_template.jinja")
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string(source)

        ends = files.settings("config.json").get("eos_token_id")
        self.end_tokens = set(ends if isinstance(ends, list) else [ends])
        self.end_tokens.add(self.special.get(str(settings.get("eos_token"))))

    def turn(self, message: str, is_first: bool) -> list[int]:
        """The tokens from the end of the last answer, if any, to the start of the next."""
        turns = [] if is_first else [("user", EARLIER), ("assistant", ANSWER)]
        text = self.template.render(
            messages=[
                {"role": role, "content": said} for role, said in [*turns, ("user", MESSAGE)]
            ],
            add_generation_prompt=True,
            **self.variables,
        )
        tokens = []
        for piece in self.any_special.split(text.rpartition(ANSWER)[2]):
            if piece in self.special:
                tokens.append(self.special[piece])
            else:
                plain = piece.replace(MESSAGE, message)
                tokens += self.tokenizer.encode(plain, add_special_tokens=False).ids
        return tokens
