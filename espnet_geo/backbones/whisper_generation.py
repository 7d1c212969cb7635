"""Whisper's generation settings, from whichever of its files hold them."""

from pathlib import Path
from typing import Any

from transformers.models.whisper.tokenization_whisper import LANGUAGES

from espnet_geo.backbones.model_files import WHISPER_CONFIG, WHISPER_GENERATION
from espnet_geo.files import read_json

# Without a generation_config.json, transformers takes these from config.json.
_ALSO_IN_CONFIG = (
    "decoder_start_token_id", "eos_token_id", "pad_token_id", "bos_token_id", "max_length",
    "suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids",
)  # fmt: skip
_MULTILINGUAL_VOCAB_SIZE = 51865


def read_generation(folder: Path, token_ids: dict[str, int]) -> dict[str, Any]:
    """The content of a whole generation_config.json. `token_ids` is the tokenizer's vocabulary."""
    config = read_json(folder / WHISPER_CONFIG)
    if (folder / WHISPER_GENERATION).is_file():
        stored = read_json(folder / WHISPER_GENERATION)
    else:
        stored = {name: config[name] for name in _ALSO_IN_CONFIG if name in config}
    is_multilingual = stored.get(
        "is_multilingual", config["vocab_size"] >= _MULTILINGUAL_VOCAB_SIZE
    )
    generation = _special_tokens(token_ids, is_multilingual) | stored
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
        names = (f"<|{code}|>" for code in LANGUAGES)
        special["lang_to_id"] = {name: token_ids[name] for name in names if name in token_ids}
        special["task_to_id"] = {t: token_ids[f"<|{t}|>"] for t in ("transcribe", "translate")}
    return special
