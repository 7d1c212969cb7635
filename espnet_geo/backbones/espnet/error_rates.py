"""The error rates that ESPnet reports on dev, without editdistance, which needs a compiler."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from espnet2.legacy.nets.e2e_asr_common import ErrorCalculator
from rapidfuzz.distance import Levenshtein
from torch import Tensor


def _rate(hyps: Iterable[Sequence[str]], refs: Iterable[Sequence[str]]) -> float | None:
    pairs = list(zip(hyps, refs, strict=True))
    total = sum(len(ref) for _, ref in pairs)
    return sum(Levenshtein.distance(*pair) for pair in pairs) / total if total else None


class ErrorRates(ErrorCalculator):  # type: ignore[misc]
    def _letters(self, ids: Iterable[int]) -> str:
        unwritten = (-1, self.idx_blank, self.idx_space)
        return "".join(self.char_list[own] for own in ids if own not in unwritten)

    def calculate_cer_ctc(self, ys_hat: Tensor, ys_pad: Tensor) -> float | None:
        refs = [*map(self._letters, ys_pad.tolist())]
        hyps = (self._letters(own for own, _ in groupby(path)) for path in ys_hat.tolist())
        return _rate((hyp if ref else "" for hyp, ref in zip(hyps, refs, strict=True)), refs)

    def calculate_cer(self, seqs_hat: list[str], seqs_true: list[str]) -> float | None:
        hyps, refs = ([text.replace(" ", "") for text in own] for own in (seqs_hat, seqs_true))
        return _rate(hyps, refs)

    def calculate_wer(self, seqs_hat: list[str], seqs_true: list[str]) -> float | None:
        return _rate(map(str.split, seqs_hat), map(str.split, seqs_true))
