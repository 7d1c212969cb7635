"""FoLiA with speech, as GCND exports it or with plain `utt` elements.

The header and each segment's `foreign-data` hold personal names. Only the recording's code, files
and place are taken from the header, and nothing from the segments'.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Segment, Tier
from espnet_geo.formats.pairing import Link
from espnet_geo.formats.times import parse_times
from espnet_geo.formats.xml import Element, read_xml
from espnet_geo.geo.notation import parse_place
from espnet_geo.grouping import group_by

F = "{http://ilk.uvt.nl/folia}"
_GCND = {None: "http://gcnd.ivdnt.org/metadata"}
_RECORDING = f"{F}metadata/{F}foreign-data/gcnd_transcriptie_metadata/transcriptie/opname"
LIGHT, HEAVY, PHONETIC = "lightNormalization", "heavyNormalization", "phon"
_SEGMENT_WITH_BOTH_LAYERS = re.compile(
    rb'<speech [^>]*begintime[^>]*>(?:\s*<t class="(?:light|heavy)Normalization">[^<]*</t>){2}'
)
_LAYERS = {"light": LIGHT, "heavy": HEAVY}


def is_folia(path: Path) -> bool:
    with path.open("rb") as file:
        return path.name.lower().endswith(".folia.xml") or b"<FoLiA" in file.read(4096)


def read_folia(path: Path, layer: str | None = None) -> list[Annotation]:
    """One annotation for each audio file that the document names."""
    root = read_xml(path, f"{F}FoLiA", _without_words)
    header = root.find(_RECORDING, _GCND)
    segments: list[Element] = []
    for speech in root.iterchildren(f"{F}speech"):
        segments += [speech] if _is_segment(speech, header) else speech.iter(f"{F}utt")
    if not segments:
        raise InputError(f"{path}: has no `speech` or `utt` element; it is no transcript of speech")
    layer = _LAYERS.get(layer or "", layer) or (HEAVY if header is not None else None)
    layer = _choose_layer(path, segments, layer)
    annotations = []
    for source, spoken in group_by(segments, lambda s: _inherited(s, "src")).items():
        name = Path(source).stem or path.stem.removesuffix(".folia")
        tiers = _tiers(path, spoken, layer, needs_speaker=header is not None)
        links = [Link(source)] if source else []
        is_gcnd = header is not None or layer in (HEAVY, LIGHT)
        annotations.append(Annotation(path, name, tiers, links, layer=layer, is_gcnd=is_gcnd))
        if header is not None:
            _read_header(annotations[-1], header)
    return annotations


def _without_words(xml: bytes) -> bytes:
    """Words and parses are 95% of GCND's gigabytes, and only repeat their segment's text.

    Their line breaks stay, so that messages give the right line.
    """
    kept, position = [], 0
    for head in _SEGMENT_WITH_BOTH_LAYERS.finditer(xml):
        end = xml.find(b"</speech>", head.end())
        if end < 0:
            break
        if xml.find(b"<speech ", head.end(), end) < 0:
            kept += [xml[position : head.end()], b"\n" * xml.count(b"\n", head.end(), end)]
            position = end
    return b"".join([*kept, xml[position:]])


def _is_segment(speech: Element, header: Element | None) -> bool:
    return header is not None or "tag" in speech.attrib or speech.find(f".//{F}utt") is None


def _inherited(element: Element, attribute: str) -> str:
    holders = (element, *element.iterancestors())
    return str(next(filter(None, (holder.get(attribute) for holder in holders)), ""))


def _layers_of(element: Element) -> Iterator[tuple[str, Element]]:
    for child in element.iterchildren(f"{F}t", f"{F}ph"):
        yield child.get("class", "current") if child.tag == f"{F}t" else PHONETIC, child


def _choose_layer(path: Path, segments: list[Element], wanted: str | None) -> str:
    present: set[str] = set()
    for segment in segments:
        for holder in (segment, *segment.iterfind(f".//{F}w")):
            present.update(name for name, _ in _layers_of(holder))
        if wanted in present:
            return wanted
    usual = [name for name in (HEAVY, "current") if name in present] or sorted(present)
    if wanted is None and usual and (len(usual) == 1 or usual[0] == HEAVY):
        return usual[0]
    raise InputError(
        f"{path}: has the layers {', '.join(sorted(present)) or 'of no text'}"
        f"{f', not {wanted}' if wanted else ''}; choose one with --layer"
    )


def _text(segment: Element, layer: str) -> str:
    """The segment's own text. Its words repeat that, so they count only where it has none."""
    for name, content in _layers_of(segment):
        if name == layer:
            return "".join(content.itertext())
    return "".join(
        "".join(content.itertext()) + ("" if word.get("space") == "no" else " ")
        for word in segment.iter(f"{F}w")
        for name, content in _layers_of(word)
        if name == layer
    ).strip()


def _times(segment: Element) -> tuple[float, float]:
    timed = [segment] if segment.get("begintime") else segment.findall(".//*[@begintime]")
    if not timed:
        if not segment.get("src"):
            raise InputError("has no begintime and endtime; add them")
        return 0.0, math.inf
    if any("endtime" not in part.attrib for part in timed):
        raise InputError("has no endtime; add it")
    spans = [parse_times(part.get("begintime"), part.get("endtime")) for part in timed]
    return min(spans)[0], max(end or 0 for _, end in spans)


def _tiers(path: Path, segments: list[Element], layer: str, needs_speaker: bool) -> list[Tier]:
    tiers: dict[tuple[str, str | None], Tier] = {}
    for segment in segments:
        speaker, role = _inherited(segment, "speaker").strip(), segment.get("tag")
        if (tier := tiers.get((speaker, role))) is None:
            interviewer = role == "interviewer" if role else None
            tier = Tier(speaker or "speech", participant=speaker, interviewer=interviewer)
            tiers[speaker, role] = tier
        try:
            if needs_speaker and not speaker:
                raise InputError("names no speaker; add one")
            # GCND gives interviewers the light layer only.
            text = _text(segment, layer) or (_text(segment, LIGHT) if tier.interviewer else "")
            tier.segments.append(Segment(*_times(segment), text, segment.sourceline))
        except InputError as error:
            tier.faults.append(f"{path}:{segment.sourceline}: {error}")
    return list(tiers.values())


def _read_header(annotation: Annotation, recording: Element) -> None:
    def text(path: str) -> str:
        return str(recording.findtext(path, "", _GCND)).strip()

    annotation.recording = text("opname_code") or annotation.recording
    for part in ("pad", "naam"):
        files = recording.iterfind(f"bestand/{part}", _GCND)
        annotation.links += [Link(file.text.strip()) for file in files if file.text]
    # Only the direct child: the speakers' birth and home places are `plaats` elements too.
    name, code = text("plaats/naam"), text("plaats/kloeke_code")
    annotation.place_name = f"{name} ({code})" if name and code else name or code
    french = text("plaats/dialectgebied/label") == "Frans-Vlaanderen"
    region = text("plaats/dialectgebied/dialectgebied_ruw/label")
    annotation.region = "Frans-Vlaams" if french else region
    if re.search("[1-9]", text("plaats/latitude") + text("plaats/longitude")):
        try:
            annotation.place = parse_place(text("plaats/latitude"), text("plaats/longitude"))
        except InputError as error:
            line = recording.find("plaats", _GCND).sourceline
            raise InputError(f"{annotation.path}:{line}: {error}") from error
