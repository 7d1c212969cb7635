"""The recordings to transcribe, and the files that give their turns."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from espnet_geo.corpus.drafts import is_output
from espnet_geo.errors import InputError
from espnet_geo.files import read_bytes
from espnet_geo.formats.annotation import MAX_ANNOTATION_BYTES, Annotation
from espnet_geo.formats.pairing import AudioFinder, Link, files_under, holds_audio, stem_key
from espnet_geo.formats.readers import read_annotations
from espnet_geo.grouping import group_by

# Where a recording has turns in several formats, the first is taken.
_RANKED_SUFFIXES = (".eaf", ".textgrid", ".rttm", ".txt")
WITH_TURNS, WITH_TEXT = (".eaf", ".textgrid", ".rttm"), (".eaf", ".textgrid", ".txt")

log = logging.getLogger(__name__)


@dataclass
class Recording:
    audio: Path
    name: Path  # as it lay in the folder that was given
    output_name: str = ""
    annotations: list[Annotation] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def annotation(self) -> Annotation | None:
        def rank(annotation: Annotation) -> tuple[bool, int]:
            beside = annotation.path.parent == self.audio.parent
            return not beside, _RANKED_SUFFIXES.index(annotation.suffix)

        if self.faults:
            raise InputError(f"{self.faults[0]}. Or use --ignore_turns")
        if not self.annotations:
            return None
        best, *others = sorted(self.annotations, key=rank)
        if others and rank(others[0]) == rank(best):
            paths = f"{best.path} or {others[0].path}"
            raise InputError(f"its turns could be in {paths}; choose with --turns")
        return best


def find_recordings(sources: Sequence[Path]) -> list[Recording]:
    """A file that is missing or no audio is listed too, and fails in its turn."""
    found: dict[Path, Recording] = {}
    for source in (Path(os.path.abspath(source)) for source in sources):
        root = source if source.is_dir() else source.parent
        inside = filter(holds_audio, files_under(source))
        if not (files := list(inside) if source.is_dir() else [source]):
            raise InputError(f"{source}: holds no audio or video")
        for path in files:
            found.setdefault(path, Recording(path, path.relative_to(root).with_suffix("")))
    # `interviews/*` names the annotations too.
    audible = [r for r in found.values() if r.audio.suffix.lower() not in _RANKED_SUFFIXES]
    return audible or list(found.values())


def _candidates(sources: Sequence[Path]) -> Iterator[Path]:
    for folder in dict.fromkeys(source.parent for source in sources if source.is_file()):
        yield from sorted(path for path in folder.iterdir() if path.name[0] != ".")
    for folder in filter(Path.is_dir, sources):
        yield from files_under(folder)


def _named_in(damaged: Path, forms: Iterable[list[Recording]]) -> list[Recording]:
    """Those that an EAF links, or an RTTM lists, going by what is left of its text."""
    text = ""
    with suppress(InputError):
        text = read_bytes(damaged, MAX_ANNOTATION_BYTES).decode(errors="replace")
    links = (Link(url).path.stem for url in re.findall(r'MEDIA_URL="([^"]+)', text))
    stems = {*map(stem_key, (*links, *re.findall(r"(?m)^SPEAKER\s+(\S+)", text)))}
    return [r for own in forms for r in own if stem_key(r.audio.stem) in stems]


def pair_annotations(
    recordings: Sequence[Recording],
    sources: Sequence[Path],
    turns: Path | None,
    suffixes: Sequence[str],
) -> None:
    if turns and not turns.exists():
        raise InputError(f"{turns}: no such file or folder")
    listed = [turns] if turns and turns.is_file() else _candidates([turns] if turns else sources)
    with_turns = (path for path in listed if path.suffix.lower() in suffixes)
    paths = dict.fromkeys(Path(os.path.abspath(path)) for path in with_turns)
    finder = AudioFinder(recordings=[recording.audio for recording in recordings])
    # A recording may lie there in two forms, such as WAV and MP3.
    forms = group_by(recordings, lambda r: (r.audio.parent, stem_key(r.audio.stem)))

    def meant_by(path: Path, names: list[str], links: list[Link]) -> tuple[list[Recording], float]:
        audios, offset = finder.candidates(path, names, links)
        keys = dict.fromkeys((audio.parent, stem_key(audio.stem)) for audio in audios)
        return [recording for key in keys for recording in forms.get(key, ())], offset

    for path in (path for path in paths if turns or not is_output(path)):
        only = list(recordings) if path == turns and len(recordings) == 1 else []
        try:
            annotations = read_annotations(path, with_empty=True)
        except InputError as error:
            meant = only or meant_by(path, [path.stem], [])[0] or _named_in(path, forms.values())
            if not meant and path.suffix.lower() != ".txt":
                log.warning(f"Passed over {error}")
            for recording in meant:
                recording.faults.append(str(error))
            continue
        for annotation in annotations:
            is_alone = len(annotations) == 1
            names = [path.stem, annotation.recording] if is_alone else [annotation.recording]
            found, annotation.offset = meant_by(path, names, annotation.links)
            for recording in found or (only if is_alone else ()):
                recording.annotations.append(annotation)
                if len({other.audio.parent for other in found}) > 1:
                    recording.faults.append(f"{path} fits several recordings; put it by its own")
    if turns and not any(r.annotations or r.faults for r in recordings):
        raise InputError(f"{turns}: has no {' or '.join(suffixes)} file for these recordings")
