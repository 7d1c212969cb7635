"""Text to token ids and back."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sentencepiece
from espnet2.text.char_tokenizer import CharTokenizer
from espnet2.text.sentencepiece_tokenizer import SentencepiecesTokenizer
from espnet2.text.token_id_converter import TokenIDConverter
from espnet2.text.word_tokenizer import WordTokenizer

from espnet_geo.backbones.tokens import Tokens, case_of
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import replacing


class EspnetTokens(Tokens):
    def __init__(self, config: Mapping[str, Any]) -> None:
        # ESPnet's build_tokenizer would import transformers, which takes over a second.
        plain = {"char": CharTokenizer, "word": WordTokenizer}.get(config["token_type"])
        self._tokenizer = plain() if plain else SentencepiecesTokenizer(config["bpemodel"])
        self._converter = TokenIDConverter(config["token_list"])
        self.spaces = ("",) if config["token_type"] == "word" else ("\u2581", "<space>")
        self.unknown_id = self._converter.unk_id
        self._recase = case_of(config["token_list"])
        # ESPnet opens the file on first use, when it may have been moved or replaced.
        self._tokenizer.text2tokens("")
        if config["token_type"] == "bpe":
            model = self._tokenizer.sp
            pieces = set(map(model.id_to_piece, range(len(model))))
            if len(pieces & set(config["token_list"])) < 0.9 * (len(pieces) - 3):
                raise InputError(f"{config['bpemodel']} has other tokens; give the model's own")

    def encode(self, text: str) -> list[int]:
        recased = "<unk>".join(map(self._recase, text.split("<unk>")))
        return list(self._converter.tokens2ids(self._tokenizer.text2tokens(recased)))

    def names(self, ids: Sequence[int]) -> list[str]:
        return list(self._converter.ids2tokens(ids))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.tokens2text(self.names(ids)))


def train_pieces(texts: Sequence[str], size: int, kind: str, path: Path) -> list[str]:
    """Write a sentencepiece model of about `size` pieces, and return ESPnet's token list."""
    # Every letter needs a piece, and so do the word boundary and the unknown token.
    size = max(size, len({letter for text in texts for letter in text}) + 2)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            # The default rewrites letters such as ĳ and ʰ, which would then count as errors.
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot make {size} {kind} tokens: {first_line(error)}") from error
    with replacing(path) as scratch:
        scratch.write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return ["<blank>", *map(pieces.id_to_piece, range(len(pieces))), "<sos/eos>"]
