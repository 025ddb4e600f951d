"""Finds a model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED_NETWORK = "onnx/model_q4.onnx"


class ModelFiles:
    def __init__(self, source: str) -> None:
        self.source = source
        self.is_folder = Path(source).is_dir()

    def find(self, name: str) -> Path | None:
        if self.is_folder:
            return path if (path := Path(self.source, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.source, name))
        except (
            errors.EntryNotFoundError,
            errors.RepositoryNotFoundError,
            errors.HFValidationError,
        ):
            return None

    def text(self, name: str) -> str:
        if path := self.find(name):
            return path.read_text(encoding="utf-8")
        where = "that folder" if self.is_folder else "a folder or a hub model of that name"
        raise FileNotFoundError(
            f"{self.source}: cannot get {name} from {where}; give a chat model with --model"
        )

    def settings(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.text(name)))

    def context_length(self) -> int:
        return int(self.settings("config.json").get("max_position_embeddings", 2048))

    def network(self) -> Path:
        """The publisher's ONNX file in 4 bits, or else one that is made on first use."""
        made = self.cache_path()
        if not self.is_folder and made.exists():
            return made
        if published := self.find(PUBLISHED_NETWORK):
            # A large model has its weights beside it.
            self.find(f"{PUBLISHED_NETWORK}_data")
            return published
        if not made.exists():
            # ONNX Runtime's quantiser is used, and would report that to its maker.
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            from .export import export_in_4_bits

            print(f"no {PUBLISHED_NETWORK} there, so making {made}, once", file=sys.stderr)
            made.parent.mkdir(parents=True, exist_ok=True)
            # An interrupted run leaves no half file.
            with tempfile.TemporaryDirectory(dir=made.parent) as scratch:
                export_in_4_bits(self.source, Path(scratch)).replace(made)
        return made

    def cache_path(self) -> Path:
        """A folder's weights may change, so their times are part of the name."""
        identity = self.source
        if self.is_folder:
            weights = sorted(Path(self.source).resolve().glob("*.safetensors"))
            identity = str([Path(self.source).resolve(), *(x.stat().st_mtime_ns for x in weights)])
        digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "fusec-generate" / f"{digest}.onnx"
