"""Refusals: faults that the user can mend, shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_LISTED = 50


class InputError(ValueError):
    """A file, option or setting is unusable. The message names it and the mend."""


class Problems:
    """Gathers refusals, so that one run reports them all."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    @contextmanager
    def at(self, where: object) -> Iterator[None]:
        """Note a refusal from the block under `where`, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.add(f"{where}: {error}")

    def raise_if_any(self) -> None:
        if not self._messages:
            return
        lines = self._messages[:MAX_LISTED]
        if unlisted := len(self._messages) - len(lines):
            lines.append(f"and {unlisted} more")
        if len(lines) > 1:
            lines.insert(0, f"{len(self._messages)} problems")
        raise InputError("\n  ".join(lines))


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit a one-line refusal."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
