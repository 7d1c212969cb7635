"""Whisper's tokens, and the settings that say which it starts with and which it may not write."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from espnet_geo.backbones.tokens import Tokens
from espnet_geo.backbones.transformers_base import CONFIG
from espnet_geo.files import read_json
from espnet_geo.text import clean_text

GENERATION, TOKENIZER = "generation_config.json", "tokenizer.json"
# Without a generation_config.json, transformers takes these from config.json.
_ALSO_IN_CONFIG = (
    "decoder_start_token_id", "eos_token_id", "pad_token_id", "bos_token_id", "max_length",
    "suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids",
)  # fmt: skip
_MULTILINGUAL_VOCAB_SIZE = 51865
_MARKER = re.compile(r"<\|.+\|>")  # of a language, a task or a time


class WhisperTokens(Tokens):
    spaces = ("\u0120",)

    def __init__(self, folder: Path) -> None:
        if (folder / TOKENIZER).is_file():
            self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        else:
            from transformers import WhisperTokenizer  # slow to import

            in_parts = WhisperTokenizer.from_pretrained(folder, local_files_only=True)
            self.tokenizer = in_parts.backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def encode(self, text: str) -> list[int]:
        self.tokenizer.encode_special_tokens = True  # as plain text; a copy would forget this
        return self.tokenizer.encode(f" {text}", add_special_tokens=False).ids if text else []

    def names(self, ids: Sequence[int]) -> list[str]:
        return [self.tokenizer.id_to_token(token) or "" for token in ids]

    def decode(self, ids: Sequence[int]) -> str:
        named = zip(ids, self.names(ids), strict=True)
        return clean_text(
            self.tokenizer.decode([i for i, name in named if not _MARKER.match(name)])
        )


def read_generation(folder: Path, tokenizer: Tokenizer) -> dict[str, Any]:
    """The content of a whole generation_config.json."""
    config = read_json(folder / CONFIG)
    if (folder / GENERATION).is_file():
        stored = read_json(folder / GENERATION)
    else:
        stored = {name: config[name] for name in _ALSO_IN_CONFIG if name in config}
    is_large = config["vocab_size"] >= _MULTILINGUAL_VOCAB_SIZE
    is_multilingual = stored.get("is_multilingual", is_large)
    generation = _special_tokens(tokenizer.get_vocab(), is_multilingual) | stored
    forced = generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or []
    # As in transformers, this older setting counts only where the newer two are absent.
    if not (generation.get("language") or generation.get("task")):
        languages = {token_id: name for name, token_id in generation.get("lang_to_id", {}).items()}
        if language := languages.get(dict(forced).get(1)):
            generation["language"] = language
    return generation


def _special_tokens(token_ids: dict[str, int], is_multilingual: bool) -> dict[str, Any]:
    """What older checkpoints leave to the tokenizer."""
    special: dict[str, Any] = {"no_timestamps_token_id": token_ids["<|notimestamps|>"]}
    if is_multilingual:
        between = range(token_ids["<|startoftranscript|>"] + 1, token_ids["<|translate|>"])
        languages = sorted((own, name) for name, own in token_ids.items() if own in between)
        special["lang_to_id"] = {name: token_id for token_id, name in languages}
        special["task_to_id"] = {t: token_ids[f"<|{t}|>"] for t in ("transcribe", "translate")}
    return special
