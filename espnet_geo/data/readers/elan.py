"""ELAN files.

Read with lxml: pympi gives no line numbers, expands entities, and fails on a tier that refers to
a subdivision.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from espnet_geo.data.readers.media import Link
from espnet_geo.data.readers.tiers import Tier, Transcript, Turn
from espnet_geo.data.readers.xml import Element, read_xml
from espnet_geo.errors import InputError

# A header property, which ELAN keeps when it saves, with the digests of `transcribe`'s texts.
DRAFTS_PROPERTY = "espnet_geo_drafts"

Span = tuple[float, float]


def read_elan(path: Path, with_empty: bool = False) -> Transcript:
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
        tiers[name] = Tier(
            name, participant=participant or inherited, kind=kind, parent=parent or ""
        )
        spans[name] = _fill(path, tiers[name], element, slots, spans.get(parent, {}), with_empty)
    drafts = root.xpath("string(HEADER/PROPERTY[@NAME=$name])", name=DRAFTS_PROPERTY).split()
    return Transcript(path, path.stem, [tiers[name] for name in elements], links, drafts={*drafts})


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
            turns += [Turn(*span, text, annotation.sourceline)] if text or with_empty else []
        elif text:
            tier.faults.append(f"{path}:{annotation.sourceline}: has no time; align it in ELAN")
    # Annotations overlap only where they took their parent's time. They are then one turn.
    runs: list[list[Turn]] = []
    reach = 0.0
    for turn in sorted(turns, key=lambda turn: turn.start):
        if not (above and runs and turn.start < reach):
            runs.append([])
        runs[-1].append(turn)
        reach = max(reach, turn.end or 0)
    for run in runs:
        end, text = max(turn.end or 0 for turn in run), " ".join(turn.text for turn in run)
        tier.turns.append(Turn(run[0].start, end, text, run[0].line))
    return spans


def _aligned(
    tier: Element, slots: Mapping[str, float], parents: list[Span]
) -> Iterator[tuple[Element, Span | None]]:
    """A slot with no value takes its time from the parent annotation around it."""
    inside = None  # a moment within the annotation's parent
    for annotation in tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION"):
        start, end = (slots.get(annotation.get(f"TIME_SLOT_REF{side}")) for side in (1, 2))
        inside = start if start is not None else inside if end is None else end - 1e-6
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
