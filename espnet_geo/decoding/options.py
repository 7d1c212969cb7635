"""Settings of the search, named as in `espnet2.bin.asr_inference`."""

import math
from dataclasses import dataclass

from espnet_geo.errors import InputError

MAX_BEAM, MAX_WEIGHT = 1000, 100
LM_FILES = ("lm_file", "lm_train_config", "ngram_file")


@dataclass(frozen=True)
class SearchOptions:
    beam_size: int = 20
    ctc_weight: float = 0.5
    lm_weight: float = 1.0  # these two count where the model has such a language model
    ngram_weight: float = 0.9
    penalty: float = 0.0  # added to the score for each token
    maxlenratio: float = 0.0  # 0: stop by the scores; below 0: that many tokens
    minlenratio: float = 0.0
    normalize_length: bool = False
    nbest: int = 1
    greedy: bool = False  # the best CTC path, or without CTC a beam of 1
    batch_size: int = 48
    hotwords: tuple[str, ...] = ()  # may be given as a file

    def __post_init__(self) -> None:
        if self.hotwords != ():
            from espnet_geo.decoding.hotwords import read_terms  # slow to import

            object.__setattr__(self, "hotwords", read_terms(self.hotwords or ()))
        if self.greedy and self.hotwords:
            raise InputError("hot words need a beam; leave out greedy")
        limits = {
            "beam_size": (1, MAX_BEAM),
            "ctc_weight": (0, 1),
            "lm_weight": (0, MAX_WEIGHT),
            "ngram_weight": (0, MAX_WEIGHT),
            "nbest": (1, MAX_BEAM),
            "batch_size": (1, 4096),
        }
        for name, (least, most) in limits.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"{name} is {value}; give {least} to {most}")
        for name in ("penalty", "maxlenratio", "minlenratio"):
            if not math.isfinite(value := getattr(self, name)):
                raise InputError(f"{name} is {value}; give a number")
        if self.greedy and self.nbest > 1:
            raise InputError("greedy decoding gives one hypothesis; leave out nbest or greedy")

    def weight_of(self, language_model: str) -> float:
        return {"lm": self.lm_weight, "ngram": self.ngram_weight}[language_model]

    def length_limits(self, frames: int) -> tuple[int, int]:
        """The first step at which a hypothesis may end, and the number of steps."""
        low, high = self.minlenratio, self.maxlenratio
        most = frames if high == 0 else max(1, int(-high if high < 0 else high * frames))
        return int(-low if low < 0 else low * frames), most
