"""N-gram models in the ARPA format, as sorted arrays."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_geo.errors import InputError
from espnet_geo.files import refuse_large, replacing

MAX_BYTES = 2_000_000_000
UNKNOWN, START, END = "<unk>", "<s>", "</s>"
_UNLISTED_LOG_PROB = -100.0  # of <unk>, as in KenLM
_KENLM_MAGIC = b"mmap lm "


class Level(NamedTuple):
    """The n-grams of one order. Logarithms are to base 10."""

    keys: np.ndarray  # sorted: the context's row in the level below * words + the last word
    log_probs: np.ndarray
    backoffs: np.ndarray


class Arpa(NamedTuple):
    words: list[str]
    levels: list[Level]


def text_form(path: Path) -> Path:
    """asr.sh names KenLM's binary file, and leaves the ARPA file beside it."""
    try:
        with path.open("rb") as file:
            is_binary = file.read(len(_KENLM_MAGIC)) == _KENLM_MAGIC
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if is_binary and not path.with_suffix(".arpa").is_file():
        raise InputError(
            f"{path}: is KenLM's binary form; give the ARPA file that it was built from"
        )
    text = path.with_suffix(".arpa") if is_binary else path
    refuse_large(text, text.stat().st_size, MAX_BYTES)
    return text


def _sections(path: Path, ids: dict[bytes, int]) -> list[tuple["array[int]", "array[float]"]]:
    """For each order its n-grams' words in a row, and their two numbers. Fills `ids`."""
    sections: list[tuple[array[int], array[float]]] = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            fields, order = line.split(), len(sections)
            if fields == [b"\\end\\"] and sections:
                return sections
            if fields == [b"\\%d-grams:" % (order + 1)]:
                sections.append((words := array("i"), numbers := array("f")))
            elif fields and sections:
                try:
                    if order == 1:
                        ids[fields[1]] = len(words)
                    [backoff] = fields[order + 1 :] or [b"0"]
                    numbers.extend((float(fields[0]), float(backoff)))
                    words.extend([ids[fields[1 + position]] for position in range(order)])
                except (ValueError, LookupError) as error:
                    raise InputError(f"{path}:{number}: is no {order}-gram of its words") from error
    fault = "is cut short, as it has no \\end\\" if sections else "is no plain ARPA file"
    raise InputError(f"{path}: {fault}; give one as lmplz writes it")


def read_arpa(path: Path) -> Arpa:
    ids: dict[bytes, int] = {}
    sections, levels = _sections(path, ids), list[Level]()
    if len(ids) < len(sections[0][0]):
        raise InputError(f"{path}: lists a word twice among its 1-grams")
    if UNKNOWN.encode() not in ids:
        sections[0][0].append(ids.setdefault(UNKNOWN.encode(), len(ids)))
        sections[0][1].extend((_UNLISTED_LOG_PROB, 0.0))
    for order, (words, numbers) in enumerate(sections, 1):
        columns = np.reshape(words, (-1, order)).T
        keys = columns[0].astype(np.int64)
        for level, column in zip(levels, columns[1:], strict=True):
            rows = np.searchsorted(level.keys, keys)
            if (np.append(level.keys, -1)[rows] != keys).any():
                raise InputError(f"{path}: has a {order}-gram whose context is not listed")
            keys = rows * len(ids) + column
        by_key = keys.argsort()
        levels.append(Level(keys[by_key], *np.reshape(numbers, (-1, 2))[by_key].T))
    return Arpa([word.decode(errors="replace") for word in ids], levels)


def _lines(words: Sequence[str], levels: Sequence[Level]) -> Iterable[str]:
    yield "\\data\\\n"
    yield from (f"ngram {order}={len(level.keys)}\n" for order, level in enumerate(levels, 1))
    texts = [""]
    for order, (keys, log_probs, backoffs) in enumerate(levels, 1):
        yield f"\n\\{order}-grams:\n"
        contexts, last = (own.tolist() for own in np.divmod(keys, len(words)))
        texts = [f"{texts[c]} {words[w]}" for c, w in zip(contexts, last, strict=True)]
        for text, log_prob, backoff in zip(texts, log_probs, backoffs, strict=True):
            ending = f"\t{backoff:.7g}\n" if order < len(levels) else "\n"
            yield f"{log_prob:.7g}\t{text[1:]}{ending}"
    yield "\n\\end\\\n"


def write_arpa(path: Path, model: Arpa) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_lines(*model))
