"""Pairing an annotation with its audio, also after it has moved to another machine."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from espnet_geo.audio.opener import is_audio
from espnet_geo.errors import InputError
from espnet_geo.files import OWNER_MARK
from espnet_geo.grouping import group_by
from espnet_geo.text import clean_text

# Where one recording comes in several forms, the first of these is taken.
SUFFIXES = (".wav", ".flac", ".aiff", ".aif", ".ogg", ".oga", ".opus", ".mp3")
# A file with one of these suffixes is reported if it cannot be read. Others go by their content.
AUDIO_SUFFIXES = (
    *SUFFIXES, ".m4a", ".aac", ".wma", ".amr", ".mp4", ".mov", ".mpg", ".avi", ".mkv", ".webm",
    ".mts", ".m2ts", ".3gp", ".wmv", ".mxf", ".caf", ".w64", ".sph", ".dss", ".ds2",
)  # fmt: skip
_NOT_AUDIO = frozenset((
    ".eaf", ".pfsx", ".textgrid", ".rttm", ".xml", ".srt", ".json", ".geojson", ".html", ".txt",
    ".md", ".csv", ".tsv", ".xlsx", ".ods", ".pdf", ".jpg", ".png", ".ark", ".log",
))  # fmt: skip
MAX_FILES = 2_000_000


class Link(NamedTuple):
    """An annotation's reference to its audio."""

    url: str
    offset: float = 0.0  # where in the audio the annotation's clock starts

    @property
    def path(self) -> Path:
        return Path(unquote(re.sub("^file:(//)?", "", self.url)).replace("\\", "/"))


def holds_audio(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in AUDIO_SUFFIXES or (suffix not in _NOT_AUDIO and is_audio(path))


def _rank(audio: Path) -> int:
    return (*AUDIO_SUFFIXES, audio.suffix.lower()).index(audio.suffix.lower())


def files_under(folder: Path) -> Iterator[Path]:
    """Passes over what is hidden and what a run wrote. A linked folder is entered once."""
    seen, count = {folder.resolve()}, 0
    for parent, folders, names in folder.walk(follow_symlinks=True):
        own = (name for name in folders if not (parent / name / OWNER_MARK).is_file())
        children = {(parent / name).resolve(): name for name in own if name[0] != "."}
        folders[:] = sorted(name for real, name in children.items() if real not in seen)
        seen |= children.keys()
        if (count := count + len(names)) > MAX_FILES:
            raise InputError(f"{folder}: holds over {MAX_FILES:,} files; give the corpus's folder")
        yield from (parent / name for name in sorted(names) if name[0] != ".")


def audio_without(paths: Iterable[Path], used: Collection[Path]) -> list[Path]:
    """The recordings among `paths` that are not in `used`, in any of their forms."""
    stems = {(path.parent.resolve(), _key(path.stem)) for path in used}
    forms = group_by(
        filter(holds_audio, paths), lambda path: (path.parent.resolve(), _key(path.stem))
    )
    return [own[0] for stem, own in forms.items() if stem not in stems]


def _key(name: str) -> str:
    return clean_text(name).casefold()


def stem_key(name: str) -> str:
    """Diarisation tools put _ for a space, and may keep the audio's suffix."""
    stem = Path(name).stem if Path(name).suffix.lower() in AUDIO_SUFFIXES else name
    return _key(stem).replace(" ", "_")


class AudioFinder:
    def __init__(self, root: Path | None = None, recordings: Sequence[Path] = ()) -> None:
        """Audio that has moved is looked for under `root`, or else among `recordings`."""
        self._root, self._recordings = root, recordings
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
        audio = filter(holds_audio, files_under(self._root)) if self._root else self._recordings
        return group_by(audio, lambda path: stem_key(path.stem))

    def candidates(
        self, annotation: Path, names: Sequence[str], links: Sequence[Link]
    ) -> tuple[list[Path], float]:
        """The likeliest audio and its offset: by a link, by name beside the file, or further off.

        Several are forms of one recording, or equally likely.
        """
        folder = annotation.parent
        audible = [link for link in links if link.path.suffix.lower() in SUFFIXES]
        for link, base in product(audible, filter(None, (folder, self._root))):
            if found := self.at(base, link.path):
                return [found], link.offset
        # A video's sound track is usually kept beside it, under its name.
        linked = audible or links
        usual = linked[0].offset if linked else 0.0
        stems = [*((link.path.stem, link.offset) for link in linked), *((n, usual) for n in names)]
        for (stem, offset), suffix in product(stems, AUDIO_SUFFIXES):
            if found := self.at(folder, stem + suffix):
                return [found], offset
        for link in links:
            if (found := self.at(folder, link.path)) and holds_audio(found):
                return [found], link.offset
        for stem, offset in stems:
            alike = self._by_stem.get(stem_key(stem), [])
            if self._root:  # in a corpus, audio beside an annotation of its own belongs to that one
                alike = [a for a in alike if not self.at(a.parent, a.stem + annotation.suffix)]
            if by_nearness := group_by(alike, partial(_nearness, annotation)):
                return by_nearness[max(by_nearness)], offset
        return [], usual

    def pair(self, annotation: Path, name: str, links: Sequence[Link]) -> tuple[Path, float]:
        """As `candidates`, but just one."""
        found, offset = self.candidates(annotation, [name], links)
        if not found:
            names = " or ".join(dict.fromkeys([*(link.path.stem for link in links), name]))
            raise InputError(
                f"found no audio called {names}; "
                "put it beside this file, or name its folder with --audio_dir"
            )
        best, *others = sorted(found, key=_rank)
        if others and others[0].suffix.lower() == best.suffix.lower():
            raise InputError(
                f"its audio could be {best} or {others[0]}; put the right one beside it"
            )
        return best, offset


def _nearness(annotation: Path, audio: Path) -> tuple[bool, int, bool]:
    shared = Path(os.path.commonpath([audio, annotation]))
    has_like_folder = audio.parent.name == annotation.parent.name
    return audio.parent == annotation.parent, len(shared.parts), has_like_folder
