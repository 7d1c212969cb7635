"""Finding the audio that a corpus refers to, also after it has moved to another machine."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from espnet_geo.audio import containers
from espnet_geo.errors import InputError
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

# Where one recording comes in several forms, the first of these is taken.
SUFFIXES = (".wav", ".flac", ".aiff", ".aif", ".ogg", ".oga", ".opus", ".mp3")
AUDIO_SUFFIXES = (*SUFFIXES, *containers.SUFFIXES)
MAX_FILES = 2_000_000


class Link(NamedTuple):
    """A transcript's reference to its audio."""

    url: str
    offset: float = 0.0  # where in the audio the transcript's clock starts

    @property
    def path(self) -> Path:
        return Path(unquote(re.sub("^file:(//)?", "", self.url)).replace("\\", "/"))


def files_under(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are passed over, and a linked folder is entered once."""
    seen, count = {folder.resolve()}, 0
    for parent, folders, names in folder.walk(follow_symlinks=True):
        children = {(parent / name).resolve(): name for name in folders if name[0] != "."}
        folders[:] = sorted(name for real, name in children.items() if real not in seen)
        seen |= children.keys()
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{folder}: holds over {MAX_FILES:,} files; give the corpus's folder")
        yield from (parent / name for name in sorted(names) if name[0] != ".")


def audio_without(paths: Iterable[Path], used: Collection[Path]) -> list[Path]:
    """The recordings among `paths` that are not in `used`, in any of their forms."""
    stems = {(path.parent.resolve(), _key(path.stem)) for path in used}
    audio = (path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)
    forms = group_by(audio, lambda path: (path.parent.resolve(), _key(path.stem)))
    return [own[0] for stem, own in forms.items() if stem not in stems]


def _key(name: str) -> str:
    return clean_text(name).casefold()


class AudioFinder:
    def __init__(self, root: Path | None = None) -> None:
        """`root` is searched for audio that is not where its transcript says."""
        self._root = root
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def at(self, folder: Path, name: str | Path) -> Path | None:
        """The file that Windows or macOS would open: they ignore letter case and composition."""
        if os.path.isfile(folder / name):
            return Path(os.path.abspath(folder / name))
        path = folder / str(name).replace("\\", "/")
        alike = self._listing(path.parent).get(_key(path.name), [])
        return Path(os.path.abspath(alike[0])) if len(alike) == 1 else None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            files = filter(Path.is_file, folder.iterdir()) if os.path.isdir(folder) else ()
            self._listings[folder] = group_by(files, lambda path: _key(path.name))
        return self._listings[folder]

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        files = files_under(self._root) if self._root else ()
        audio = (path for path in files if path.suffix.lower() in AUDIO_SUFFIXES)
        return group_by(audio, lambda path: _key(path.stem))

    def pair(self, transcript: Path, name: str, links: Sequence[Link]) -> tuple[Path, float]:
        """The audio and its offset: by a link, then by stem beside the file, then further off."""
        folder = transcript.parent
        audible = [link for link in links if link.path.suffix.lower() in SUFFIXES]
        for link in audible:
            for base in filter(None, (folder, self._root)):
                if found := self.at(base, link.path):
                    return found, link.offset
        # A video's sound track is usually kept beside it, under its name.
        linked = audible or links
        stems = {link.path.stem: link.offset for link in linked}
        stems.setdefault(name, linked[0].offset if linked else 0.0)
        for (stem, offset), suffix in product(stems.items(), AUDIO_SUFFIXES):
            if found := self.at(folder, stem + suffix):
                return found, offset
        for link in links:
            if link.path.suffix.lower() in AUDIO_SUFFIXES and (found := self.at(folder, link.path)):
                return found, link.offset
        for stem, offset in stems.items():
            # Audio that lies beside a transcript of its own belongs to that one.
            free = [
                audio
                for audio in self._by_stem.get(_key(stem), ())
                if not self.at(audio.parent, audio.stem + transcript.suffix)
            ]
            if free:
                return _nearest(transcript, free), offset
        raise InputError(
            f"found no audio called {' or '.join(stems)}; "
            "put it beside this file, or name its folder with --audio_dir"
        )


def _nearest(transcript: Path, candidates: list[Path]) -> Path:
    def rank(path: Path) -> tuple[int, int]:
        shared = Path(os.path.commonpath([path, transcript]))
        return -len(shared.parts), AUDIO_SUFFIXES.index(path.suffix.lower())

    best, *others = sorted(candidates, key=rank)
    if others and rank(others[0]) == rank(best):
        raise InputError(f"its audio could be {best} or {others[0]}; put the right one beside it")
    return best
