"""What reading a corpus turns up: faults, and speech that is left out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.utterance import Utterance

FAULTY = "faulty"
UNTRANSCRIBED = "recording with no transcript"  # counted as one turn


class Dropped(NamedTuple):
    reason: str
    where: str
    turns: int = 1
    seconds: float = 0.0


class Findings(Problems):
    """A faulty turn is marked and still checked, so that one report holds all its faults."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped: list[Dropped] = []
        self.unread: dict[Path, Sequence[tuple[str, list[str]]]] = {}  # each table's other columns
        self._faulty: dict[int, Utterance] = {}

    def fault(self, turns: Sequence[Utterance], reason: object) -> None:
        others = f" (and {len(turns) - 1} more turns)" if len(turns) > 1 else ""
        self.add(message := f"{turns[0].where}: {reason}{others}")
        new = [turn for turn in turns if not self.is_faulty(turn)]
        self._faulty.update((id(turn), turn) for turn in new)
        self.dropped.append(Dropped(FAULTY, message, len(new), _seconds(new)))

    def unreadable(self, message: object) -> None:
        """A fault in a file or a line that gave no turn."""
        self.add(str(message))
        self.dropped.append(Dropped(FAULTY, str(message), 0))

    @contextmanager
    def at(self, where: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.unreadable(f"{where}: {error}")

    @contextmanager
    def on(self, *turns: Utterance) -> Iterator[None]:
        """A refusal from the block makes these turns faulty."""
        try:
            yield
        except InputError as error:
            self.fault(turns, error)

    def is_faulty(self, turn: Utterance) -> bool:
        return id(turn) in self._faulty

    def drop(self, turn: Utterance, reason: str) -> None:
        self.dropped.append(Dropped(reason, turn.where, 1, _seconds([turn])))


def _seconds(turns: Iterable[Utterance]) -> float:
    return sum(max(0, turn.end - turn.start) for turn in turns if turn.end is not None)
