"""Refusals: faults that the user can fix, shown without a traceback."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_LISTED = 50


class InputError(ValueError):
    """A file, option or setting is unusable. The message names it and the fix."""


class Problems:
    """Gathers refusals, so that one run reports them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def at(self, where: object) -> Iterator[None]:
        """Note a refusal from the block under `where`, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.add(f"{where}: {error}")

    def raise_if_any(self, full_list: Path | None = None) -> None:
        """Problems that are too many to show go into the file `full_list`."""
        if not self.messages:
            return
        lines = self.messages[:MAX_LISTED]
        if unlisted := len(self.messages) - len(lines):
            lines.append(f"and {unlisted} more")
            if full_list:
                full_list.parent.mkdir(parents=True, exist_ok=True)
                full_list.write_text("\n".join([*self.messages, ""]), encoding="utf-8")
                lines[-1] += f"; all are in {full_list}"
        if len(lines) > 1:
            lines.insert(0, f"{len(self.messages)} problems")
        raise InputError("\n  ".join(lines))


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit a one-line refusal."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def refused_as(fault: str) -> Iterator[None]:
    """Turn any error of a library, which may report bad input with many types, into a refusal."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{fault}: {first_line(error)}") from error


def reason_in(trace: str) -> str:
    """The last error in a traceback."""
    errors = re.findall(r"(?ms)^[\w.]*(?:Error|Exception): (.*?)\s*(?=^\S|\Z)", trace)
    return str(errors[-1]) if errors else "it failed"


def nearest(name: str, known: Iterable[str]) -> str:
    """For a refusal: the known name that `name` most resembles, if any does."""
    spellings = {own.casefold(): own for own in known}
    matches = difflib.get_close_matches(name.casefold(), spellings, 1)
    return f" (did you mean {spellings[matches[0]]!r}?)" if matches else ""


def refuse_unknown(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = nearest(str(name), known)
            raise InputError(f"no {kind} is called {name!r}{hint}; use {', '.join(known)}")
