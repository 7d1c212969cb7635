"""ELAN's EAF 3.0, read and written with lxml.

pympi gives no line numbers, expands entities, and fails on a tier that refers to a subdivision.
lxml also leaves all else as it was in a file that gets new tiers.
"""

import mimetypes
import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from itertools import count
from pathlib import Path

from lxml import etree

from espnet_geo.errors import InputError
from espnet_geo.files import relative_url
from espnet_geo.formats.annotation import Annotation, Segment, Tier
from espnet_geo.formats.pairing import Link
from espnet_geo.formats.tiers import SpeakerTiers, new_tiers
from espnet_geo.formats.xml import Element, read_xml
from espnet_geo.text import clean_text

# A header property, which ELAN keeps when it saves, with the digests of `transcribe`'s texts.
DRAFTS_PROPERTY = "espnet_geo_drafts"

_EMPTY = """<ANNOTATION_DOCUMENT AUTHOR="espnet_geo" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
 xsi:noNamespaceSchemaLocation="http://www.mpi.nl/tools/elan/EAFv3.0.xsd">
<HEADER MEDIA_FILE="" TIME_UNITS="milliseconds"/><TIME_ORDER/></ANNOTATION_DOCUMENT>"""
_TYPES = {"asr": None, "asr-words": "Included_In", "asr-confidence": "Symbolic_Association"}
# The schema's order, as far as anything is added.
_ORDER = ("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE")

Span = tuple[float, float]


def read_elan(path: Path, with_empty: bool = False) -> Annotation:
    root = read_xml(path, "ANNOTATION_DOCUMENT")
    if (units := root.xpath("string(HEADER/@TIME_UNITS)")) not in ("", "milliseconds"):
        raise InputError(f"{path}: counts time in {units}; save it with a current ELAN")
    slots = {
        slot.get("TIME_SLOT_ID"): _seconds(path, slot, "TIME_VALUE")
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    links = [
        Link(url, _seconds(path, media, "TIME_ORIGIN"))
        for attribute in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
        for media in root.iterfind("HEADER/MEDIA_DESCRIPTOR")
        if (url := media.get(attribute))
    ]
    elements = {element.get("TIER_ID", ""): element for element in root.iterfind("TIER")}
    parents = {name: {e.get("PARENT_REF")} & elements.keys() for name, e in elements.items()}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"{path}: the tier {error.args[1][0]} is its own ancestor") from error
    tiers: dict[str, Tier] = {}
    spans: dict[str, dict[str, Span]] = {}
    for name in order:
        element, parent = elements[name], elements[name].get("PARENT_REF")
        inherited = tiers[parent].participant if parent in tiers else ""
        participant, kind = element.get("PARTICIPANT"), element.get("LINGUISTIC_TYPE_REF", "")
        participant = participant or inherited
        tiers[name] = Tier(name, participant=participant, kind=kind, parent=parent or "")
        spans[name] = _fill(path, tiers[name], element, slots, spans.get(parent, {}), with_empty)
    drafts = root.xpath("string(HEADER/PROPERTY[@NAME=$name])", name=DRAFTS_PROPERTY).split()
    return Annotation(path, path.stem, [tiers[name] for name in elements], links, drafts={*drafts})


def _seconds(path: Path, element: Element, attribute: str) -> float:
    try:
        return int(element.get(attribute, 0)) / 1000
    except ValueError as error:
        raise InputError(
            f"{path}:{element.sourceline}: {attribute} is {element.get(attribute)!r}; "
            "give whole milliseconds"
        ) from error


def _fill(
    path: Path,
    tier: Tier,
    element: Element,
    slots: Mapping[str, float],
    above: Mapping[str, Span],
    with_empty: bool,
) -> dict[str, Span]:
    """Add the tier's turns, and return the span of each of its annotations."""
    spans, turns = {}, []
    timed = (*_aligned(element, slots, sorted(above.values())), *_referring(element, above))
    for annotation, span in timed:
        text = annotation.findtext("ANNOTATION_VALUE", "").strip()
        if span:
            spans[annotation.get("ANNOTATION_ID")] = span
            if text or with_empty:
                turns.append(Segment(*span, text, annotation.sourceline))
        elif text:
            tier.faults.append(f"{path}:{annotation.sourceline}: has no time; align it in ELAN")
    # Annotations overlap only where they took their parent's time. They are then one turn.
    runs: list[list[Segment]] = []
    reach = 0.0
    for turn in sorted(turns, key=lambda turn: turn.start):
        if not (above and runs and turn.start < reach):
            runs.append([])
        runs[-1].append(turn)
        reach = max(reach, turn.end)
    for run in runs:
        end, text = max(turn.end for turn in run), " ".join(turn.text for turn in run)
        tier.segments.append(Segment(run[0].start, end, text, run[0].line))
    return spans


def _aligned(
    tier: Element, slots: Mapping[str, float], parents: list[Span]
) -> Iterator[tuple[Element, Span | None]]:
    """A slot with no value takes its time from the parent annotation around it."""
    inside = None  # a moment within the annotation's parent
    for annotation in tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION"):
        start, end = (slots.get(annotation.get(f"TIME_SLOT_REF{side}")) for side in (1, 2))
        if start is not None:
            inside = start
        elif end is not None:
            inside = end - 1e-6
        if start is not None and end is not None:
            yield annotation, (start, end)
            continue
        index = 0 if inside is None else bisect_right(parents, inside, key=lambda span: span[0])
        if inside is None or not index or inside >= parents[index - 1][1]:
            yield annotation, None
        else:
            first, last = parents[index - 1]
            yield annotation, (first if start is None else start, last if end is None else end)


def _referring(tier: Element, parents: Mapping[str, Span]) -> Iterator[tuple[Element, Span | None]]:
    """The parts of a subdivision come in the order of their links, whatever the file's."""
    annotations = tier.findall("ANNOTATION/REF_ANNOTATION")
    waiting = {annotation.get("ANNOTATION_ID"): annotation for annotation in annotations}
    following = {a.get("PREVIOUS_ANNOTATION"): a.get("ANNOTATION_ID") for a in annotations}
    for key in sorted(waiting, key=lambda key: "PREVIOUS_ANNOTATION" in waiting[key].attrib):
        while (annotation := waiting.pop(key, None)) is not None:
            yield annotation, parents.get(annotation.get("ANNOTATION_REF"))
            key = following.get(key)


def _add(root: Element, tag: str, **attributes: str | None) -> Element:
    earlier = _ORDER[: _ORDER.index(tag) + 1] if tag in _ORDER else _ORDER
    element = etree.Element(tag, {name: value for name, value in attributes.items() if value})
    [child for child in root if child.tag in earlier][-1].addnext(element)
    return element


def _link_media(root: Element, audio: Path, original: Annotation | None, folder: Path) -> None:
    """Links that still work are followed to the copy's folder; the audio's own is fixed."""
    header, is_linked = root.find("HEADER"), False
    for media in header.iterfind("MEDIA_DESCRIPTOR"):
        assert original
        link = Link(media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")).path
        is_audio = link.name.casefold() == audio.name.casefold()
        path = audio if is_audio else Path(os.path.abspath(original.path.parent / link))
        if os.path.isfile(path):
            media.set("MEDIA_URL", path.as_uri())
            media.set("RELATIVE_MEDIA_URL", relative_url(path, folder))
        is_linked |= is_audio
    if not is_linked:
        kind = "audio/x-wav" if audio.suffix.lower() == ".wav" else mimetypes.guess_type(audio)[0]
        media = etree.Element("MEDIA_DESCRIPTOR", MEDIA_URL=audio.as_uri())
        media.set("RELATIVE_MEDIA_URL", relative_url(audio, folder))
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

    def _tier(self, own: SpeakerTiers, kind: str, parent: str | None, linguistic: str) -> Element:
        names = {"TIER_ID": own.name(kind), "PARENT_REF": parent, "PARTICIPANT": own.speaker}
        return _add(self._root, "TIER", LINGUISTIC_TYPE_REF=linguistic, **names)

    def add(self, own: SpeakerTiers) -> None:
        texts = self._tier(own, "", None, "asr")
        keys = [self._aligned(texts, s.text, s.start, s.end) for s in own.segments]
        if own.words:
            words = self._tier(own, "words", own.name(), "asr-words")
            confidences = self._tier(own, "confidence", own.name("words"), "asr-confidence")
        for text, start, end, confidence in own.words:
            word = self._aligned(words, text, start, end)
            self._annotate(confidences, "REF_ANNOTATION", f"{confidence:.2f}", ANNOTATION_REF=word)
        if own.doubtful:
            doubts = self._tier(own, "doubt", own.name(), "asr-confidence")
        for key, segment in zip(keys, own.segments, strict=True):
            if segment.doubt:
                self._annotate(doubts, "REF_ANNOTATION", segment.doubt, ANNOTATION_REF=key)


def _add_types(root: Element) -> None:
    present = root.xpath("LINGUISTIC_TYPE/@LINGUISTIC_TYPE_ID | CONSTRAINT/@STEREOTYPE")
    for name, constraint in _TYPES.items():
        if name not in present:
            timed = str(constraint != "Symbolic_Association").lower()
            own = {"CONSTRAINTS": constraint, "TIME_ALIGNABLE": timed}
            _add(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=name, **own)
        if constraint and constraint not in present:
            description = constraint.replace("_", " ")
            _add(root, "CONSTRAINT", STEREOTYPE=constraint, DESCRIPTION=description)


def _record_drafts(root: Element, digests: set[str]) -> None:
    header = root.find("HEADER")
    if (record := header.find(f"PROPERTY[@NAME='{DRAFTS_PROPERTY}']")) is None:
        record = etree.SubElement(header, "PROPERTY", NAME=DRAFTS_PROPERTY)
    record.text = " ".join(sorted(digests))


def as_eaf(
    segments: Sequence[Segment],
    audio: Path,
    original: Annotation | None,
    folder: Path,
    drafts: set[str],
    prefix: str,
) -> str:
    """The text of a file for `folder`: `original`, if any, with tiers for the segments added."""
    if original:
        root = read_xml(original.path, "ANNOTATION_DOCUMENT")
    else:
        root = etree.fromstring(_EMPTY)
        recorded = datetime.fromtimestamp(audio.stat().st_mtime, UTC)
        root.set("DATE", recorded.isoformat(timespec="seconds"))  # so that a rerun gives the same
    _link_media(root, audio, original, folder)
    annotator = _Annotator(root, original.offset if original else 0.0)
    for own in new_tiers(segments, root.xpath("TIER/@TIER_ID"), prefix):
        annotator.add(own)
    _add_types(root)
    _record_drafts(root, drafts)
    # ELAN numbers new annotations on from this one.
    for last in root.iterfind("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']"):
        numbers = (key[1:] for key in root.xpath("//@ANNOTATION_ID"))
        last.text = str(max(map(int, filter(str.isdecimal, numbers)), default=0))
    etree.indent(root, "    ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{etree.tostring(root, encoding=str)}\n'
