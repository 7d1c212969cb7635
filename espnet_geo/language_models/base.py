"""What the search and the bundle know of a language model (LM)."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from espnet_geo.nn.scorers import FullScorer


class LanguageModel(ABC):
    saved_files: ClassVar[tuple[str, ...]]  # in a bundle, in the order that the constructor takes
    fingerprint: str

    @abstractmethod
    def scorer(self, utterances: int) -> FullScorer:
        """For one search over a batch."""

    @abstractmethod
    def to(self, device: str) -> None: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...
