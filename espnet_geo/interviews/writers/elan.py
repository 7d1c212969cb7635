"""EAF 3.0. An existing file is extended with lxml, which leaves all else in it as it was."""

import mimetypes
import os
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from urllib.parse import quote

from lxml import etree

from espnet_geo.data.readers.drafts import draft_digests, inherited_drafts
from espnet_geo.data.readers.elan import DRAFTS_PROPERTY
from espnet_geo.data.readers.media import Link
from espnet_geo.data.readers.xml import Element, read_xml
from espnet_geo.data.text import clean_text
from espnet_geo.interviews.inputs import Annotation
from espnet_geo.interviews.interview import Interview
from espnet_geo.interviews.writers.tiers import SpeakerTiers, new_tiers

_EMPTY = """<ANNOTATION_DOCUMENT AUTHOR="espnet_geo" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
 xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv3.0.xsd">
<HEADER MEDIA_FILE="" TIME_UNITS="milliseconds"/><TIME_ORDER/></ANNOTATION_DOCUMENT>"""
_TYPES = {"asr": None, "asr-words": "Included_In", "asr-confidence": "Symbolic_Association"}
# The schema's order, as far as anything is added.
_ORDER = ("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE")


def _add(root: Element, tag: str, **attributes: str | None) -> Element:
    earlier = _ORDER[: _ORDER.index(tag) + 1] if tag in _ORDER else _ORDER
    element = etree.Element(tag, {name: value for name, value in attributes.items() if value})
    [child for child in root if child.tag in earlier][-1].addnext(element)
    return element


def _relative_url(path: Path, folder: Path) -> str:
    relative = os.path.relpath(path, folder)
    return ("" if relative.startswith("../") else "./") + quote(os.fsencode(relative))


def _link_media(root: Element, audio: Path, original: Annotation | None, folder: Path) -> None:
    """Links that still work are followed to the copy's folder; the audio's own is mended."""
    header, is_linked = root.find("HEADER"), False
    for media in header.iterfind("MEDIA_DESCRIPTOR"):
        assert original
        link = Link(media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")).path
        is_audio = link.name.casefold() == audio.name.casefold()
        path = audio if is_audio else Path(os.path.abspath(original.transcript.path.parent / link))
        if os.path.isfile(path):
            media.set("MEDIA_URL", path.as_uri())
            media.set("RELATIVE_MEDIA_URL", _relative_url(path, folder))
        is_linked |= is_audio
    if not is_linked:
        kind = "audio/x-wav" if audio.suffix.lower() == ".wav" else mimetypes.guess_type(audio)[0]
        media = etree.Element("MEDIA_DESCRIPTOR", MEDIA_URL=audio.as_uri())
        media.set("RELATIVE_MEDIA_URL", _relative_url(audio, folder))
        media.set("MIME_TYPE", kind or "audio/*")
        if original and original.offset:
            media.set("TIME_ORIGIN", str(round(1000 * original.offset)))
        header.insert(0, media)


class _Annotator:
    def __init__(self, root: Element, offset: float) -> None:
        self._root, self._offset, self._slots = root, offset, root.find("TIME_ORDER")
        taken = set(root.xpath("//@TIME_SLOT_ID | //@ANNOTATION_ID"))
        self._taken, self._counts = taken, {"a": count(1), "ts": count(1)}

    def new_id(self, prefix: str) -> str:
        return next(key for n in self._counts[prefix] if (key := f"{prefix}{n}") not in self._taken)

    def _annotate(self, tier: Element, tag: str, text: str, **attributes: str) -> str:
        key, wrapper = self.new_id("a"), etree.SubElement(tier, "ANNOTATION")
        annotation = etree.SubElement(wrapper, tag, ANNOTATION_ID=key, **attributes)
        etree.SubElement(annotation, "ANNOTATION_VALUE").text = clean_text(text)
        return key

    def _aligned(self, tier: Element, text: str, *times: float) -> str:
        slots = {}
        for side, seconds in enumerate(times, 1):
            slots[f"TIME_SLOT_REF{side}"] = key = self.new_id("ts")
            value = str(max(0, round(1000 * (seconds - self._offset))))
            etree.SubElement(self._slots, "TIME_SLOT", TIME_SLOT_ID=key, TIME_VALUE=value)
        return self._annotate(tier, "ALIGNABLE_ANNOTATION", text, **slots)

    def add(self, own: SpeakerTiers) -> None:
        tiers = [
            _add(
                self._root,
                "TIER",
                TIER_ID=name,
                LINGUISTIC_TYPE_REF=kind,
                PARTICIPANT=own.speaker,
                PARENT_REF=parent,
            )
            for name, kind, parent in zip(own.names, _TYPES, (None, *own.names), strict=False)
        ]
        for segment in own.segments:
            self._aligned(tiers[0], segment.text or "", segment.start, segment.end)
        for text, start, end, confidence in own.words:
            word = self._aligned(tiers[1], text, start, end)
            self._annotate(tiers[2], "REF_ANNOTATION", f"{confidence:.2f}", ANNOTATION_REF=word)


def _add_types(root: Element) -> None:
    present = root.xpath("LINGUISTIC_TYPE/@LINGUISTIC_TYPE_ID | CONSTRAINT/@STEREOTYPE")
    for name, constraint in _TYPES.items():
        if name not in present:
            timed = str(constraint != "Symbolic_Association").lower()
            own = {"CONSTRAINTS": constraint, "TIME_ALIGNABLE": timed}
            _add(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=name, **own)
        if constraint and constraint not in present:
            _add(
                root, "CONSTRAINT", STEREOTYPE=constraint, DESCRIPTION=constraint.replace("_", " ")
            )


def _record_drafts(root: Element, digests: set[str]) -> None:
    header = root.find("HEADER")
    if (record := header.find(f"PROPERTY[@NAME='{DRAFTS_PROPERTY}']")) is None:
        record = etree.SubElement(header, "PROPERTY", NAME=DRAFTS_PROPERTY)
    record.text = " ".join(sorted(digests))


def as_eaf(interview: Interview, original: Annotation | None, folder: Path) -> str:
    """For a file in `folder`."""
    if original:
        root = read_xml(original.transcript.path, "ANNOTATION_DOCUMENT")
    else:
        root = etree.fromstring(_EMPTY)
        recorded = datetime.fromtimestamp(interview.audio.stat().st_mtime, UTC)
        root.set("DATE", recorded.isoformat(timespec="seconds"))  # so that a rerun gives the same
    _link_media(root, interview.audio, original, folder)
    annotator = _Annotator(root, original.offset if original else 0.0)
    for own in new_tiers(interview, root.xpath("TIER/@TIER_ID")):
        annotator.add(own)
    _add_types(root)
    earlier = inherited_drafts(original.transcript) if original else set()
    _record_drafts(root, earlier | draft_digests(segment.text for segment in interview.segments))
    # ELAN numbers new annotations on from this one.
    for last in root.iterfind("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']"):
        numbers = (key[1:] for key in root.xpath("//@ANNOTATION_ID"))
        last.text = str(max(map(int, filter(str.isdecimal, numbers)), default=0))
    etree.indent(root, "    ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{etree.tostring(root, encoding=str)}\n'
