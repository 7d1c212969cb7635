"""Any supported corpus, read, checked, and brought to one form."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from espnet_geo.audio.opener import files_behind
from espnet_geo.corpus import metadata, naming, towns, unread
from espnet_geo.corpus.drafts import ADVICE
from espnet_geo.corpus.findings import Dropped, Findings
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.corpus.recordings import check_features, check_recordings, convert_recordings
from espnet_geo.corpus.sources import KALDI, MANIFEST, CorpusFiles, ReadingChoices
from espnet_geo.corpus.speech import archives_behind
from espnet_geo.corpus.split import find_leaks
from espnet_geo.errors import InputError, Problems
from espnet_geo.formats.tiers import matches, refuse_unmatched
from espnet_geo.formats.utterance import SETS, Utterance
from espnet_geo.geo.notation import NOT_PROJECTED
from espnet_geo.geo.places import refuse_swapped, typical_area
from espnet_geo.grouping import group_by
from espnet_geo.normalisers import normaliser_for, normaliser_named, what_was_removed

MAX_TURNS = 5_000_000
_KALDI_SYMBOL = re.compile(r"(?<!\w)(</?s>|#0)(?!\w)")

log = logging.getLogger(__name__)


@dataclass
class Corpus:
    utterances: list[Utterance]
    choices: ReadingChoices  # how it was read
    dropped: list[Dropped] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # the audio and features read
    # Speech with a place and no text. If the corpus has no other, it is among the `utterances`.
    untranscribed: list[Utterance] = field(default_factory=list)


def import_corpus(
    source: Path,
    audio_dir: Path,
    options: CorpusOptions,
    nj: int = 1,
    with_places: bool = True,
    problem_list: Path | None = None,
) -> Corpus:
    """Check everything in one report. Audio that is not 16 kHz mono goes into `audio_dir`."""
    found, findings = CorpusFiles.find(source, options), Findings()
    speakers = metadata.SpeakerTable(found.speakers, findings)
    turns, choices = found.read(speakers, options, findings, nj, with_places)
    speakers.refuse_misspelt(findings)
    if rows := [f"{where} ({who})" for where, who in speakers.unused.items()]:
        log.warning(f"No speech matches {len(rows)} rows, such as {', '.join(rows[:5])}.")
    if len(turns) > MAX_TURNS:
        raise InputError(f"{source}: has over {MAX_TURNS:,} turns; choose tiers of whole phrases")
    choices = _all_choices(found, options, choices)
    if found.format in (KALDI, MANIFEST):
        refuse_unmatched("--interviewers", options.interviewers, {turn.speaker for turn in turns})
    turns = list(_without_interviewers(turns, options, findings))
    for turn in turns:
        turn.channel = turn.channel or options.channel
    textless = [turn for turn in turns if not turn.text and with_places]
    if found.format not in (KALDI, MANIFEST):  # whole recordings with no text are listed already
        turns = [turn for turn in turns if turn.text or turn.end is not None]
    turns = list(_normalised(turns, choices, findings))
    # Beside transcribed speech, a turn with no text is used if it is sound, and is no fault if not.
    spare = Findings()
    if with_places:
        has_coordinates = bool(found.places or speakers.has_coordinates)
        is_placed = has_coordinates or any(t.place for t in textless) or towns.names_towns(textless)
        if not turns and is_placed:
            turns, textless = textless, []
        choices |= _place(turns, found.places, has_coordinates, findings)
        if textless and is_placed:
            _place([*turns, *textless], found.places, True, spare)
        choices |= _unread_columns(findings, has_places=any(turn.place for turn in turns))
    settle = partial(_settled, is_kaldi=found.format == KALDI, audio_dir=audio_dir, nj=nj)
    files: list[Path] = []
    utterances = settle(turns, files, findings, options.skip_faulty, problem_list=problem_list)
    if not utterances:
        findings.raise_if_any(problem_list)
        reasons = Counter(dropped.reason for dropped in findings.dropped)
        advised = (f"{r} ({ADVICE[r]})" if r in ADVICE else r for r in reasons)
        left_out = "".join(f"; left out: {reason}" for reason in advised)
        raise InputError(f"{source}: holds no utterance{left_out}")
    sound = (t for t in textless if t.place and not (spare.is_faulty(t) or findings.is_faulty(t)))
    textless = [replace(turn, subset="") for turn in sound if turn.subset in ("", "train")]
    untranscribed = settle(textless, files, spare, True, problem_list=None)
    for turn in untranscribed if found.format != KALDI else ():  # apart from the others' ids
        turn.id, turn.recording = f"{turn.id}u", f"{turn.recording}-untranscribed"
    kept = (turn for turn in (*utterances, *untranscribed) if not turn.text)
    used = {where for turn in kept for where in (turn.origin, turn.where)}
    dropped = [own for own in findings.dropped if own.where not in used]
    if untranscribed:
        hours = sum(turn.seconds for turn in untranscribed) / 3600
        choices["untranscribed, for the heads"] = f"{len(untranscribed):,} turns, {hours:.2f} h"
    return Corpus(utterances, choices, dropped, files, untranscribed)


def _place(
    turns: Sequence[Utterance], table: Path | None, has_coordinates: bool, findings: Findings
) -> ReadingChoices:
    """A corpus may have no coordinates at all. Once it has some, a missing one is a fault."""
    if not (has_coordinates or any(turn.place for turn in turns) or towns.names_towns(turns)):
        return {}
    choices, unplaced = {}, [turn for turn in turns if turn.place_name and not turn.place]
    if unplaced and not table:
        towns.place_by_name(turns, findings)
        choices["placed by GeoNames"] = f"{len({turn.place_name for turn in unplaced})} names"
    places = metadata.PlaceTable(table, findings)
    places.locate(turns, findings)
    if guessed := [f"{name} as {place}" for name, place in places.guessed.items()]:
        choices["placed by file name"] = f"{len(guessed)}, such as {', '.join(guessed[:3])}"
    _check_places(turns, findings)
    return choices


def _settled(
    turns: list[Utterance],
    files: list[Path],
    findings: Findings,
    skip_faulty: bool,
    is_kaldi: bool,
    audio_dir: Path,
    nj: int,
    problem_list: Path | None,
) -> list[Utterance]:
    """The sound turns, with their ids and 16 kHz audio. `files` gets all that was read."""
    if not is_kaldi:
        naming.name_recordings([turn for turn in turns if turn.audio])
        naming.name_speakers(turns, findings)
        turns = list(_without_repeats(turns, findings))
    naming.name_channels(turns)
    check_recordings(turns, findings)
    check_features(turns, findings)
    leaks = _check_own_split(turns, findings)
    files += [path for audio in {turn.audio for turn in turns} for path in files_behind(audio)]
    files += archives_behind(turn.features for turn in turns)

    def sound_turns() -> list[Utterance]:
        sound = [t for t in turns if not findings.is_faulty(t) and (t.audio or t.features)]
        if leaks or not skip_faulty:
            findings.raise_if_any(problem_list)
        return sound

    whole_files = all(turn.start == 0 and turn.end is None for turn in turns)
    convert_recordings(sound_turns(), audio_dir, nj, findings)
    utterances = sound_turns()
    if not is_kaldi:
        naming.name_turns(utterances)
    naming.order_for_kaldi(utterances)
    if whole_files:
        naming.name_recordings_as_utterances(utterances)
    return utterances


def _all_choices(
    found: CorpusFiles, options: CorpusOptions, choices: ReadingChoices
) -> ReadingChoices:
    """A directory that `prepare` wrote keeps the choices that were made then."""
    usual = {
        "source": found.source.name,
        "format": found.format,
        "channel": "the mix",
        "interviewers": "kept" if options.keep_interviewers else "left out",
    }
    given = {
        "normaliser": options.normaliser,
        "channel": options.channel,
        "files": options.include,
        "speaker table": found.speakers and found.speakers.name,
        "place table": found.places and found.places.name,
    }
    earlier = read_provenance(found.files[0]).choices if found.format == KALDI else {}
    filled = {name: str(value) for name, value in (*choices.items(), *given.items()) if value}
    return usual | earlier | filled


def _unread_columns(findings: Findings, has_places: bool) -> ReadingChoices:
    """For the report. Without other places, those that look like coordinates are refused."""
    for path, columns in findings.unread.items():
        if suspects := unread.like_coordinates(columns):
            fault = f"{path}: {unread.listed(suspects)} may hold coordinates"
            if not has_places:
                raise InputError(
                    f"{fault}; give those as `lat` and `lon` in {NOT_PROJECTED}, "
                    "or remove them to train without places"
                )
            log.warning(f"{fault}. The places are taken from `lat` and `lon`.")
    headings = [heading for columns in findings.unread.values() for heading, _ in columns]
    return {"columns not read": ", ".join(filter(None, headings))} if any(headings) else {}


def _without_interviewers(
    turns: Sequence[Utterance], options: CorpusOptions, findings: Findings
) -> Iterator[Utterance]:
    listed = cache(lambda speaker: matches([speaker], options.interviewers))
    by_name = cache(metadata.named_as_interviewer)
    for turn in turns:
        interviews = by_name(turn.speaker) if turn.interviewer is None else turn.interviewer
        turn.interviewer = None
        if (interviews or listed(turn.speaker)) and not options.keep_interviewers:
            findings.drop(turn, "interviewer")
        else:
            yield turn


def _normalised(
    turns: Sequence[Utterance], choices: ReadingChoices, findings: Findings
) -> Iterator[Utterance]:
    """The turns that keep a word. `choices` gets the normaliser, and what it removed."""
    before = [turn.text for turn in turns]
    name = choices["normaliser"] = choices.get("normaliser") or normaliser_for(before)
    after = list(map(normaliser_named(name), before))
    if removed := what_was_removed(name, before, after):
        choices["removed from the text"] = removed
    for turn, text in zip(turns, after, strict=True):
        turn.text = text
        if not text:
            findings.drop(turn, "no words in the layer" if "layer" in choices else "no words")
            continue
        if symbol := _KALDI_SYMBOL.search(text):
            findings.fault([turn], f"Kaldi reserves the word {symbol[0]}; remove it")
        yield turn


def _without_repeats(turns: Sequence[Utterance], findings: Findings) -> Iterator[Utterance]:
    """A row that was pasted twice would weigh double, in training and in a score."""
    firsts: dict[object, Utterance] = {}
    for turn in turns:
        key = turn.audio, turn.channel, turn.start, turn.end, turn.speaker
        first = firsts.setdefault(key if turn.end else (*key, turn.text), turn)
        if first is turn or findings.is_faulty(first) or findings.is_faulty(turn):
            yield turn
        elif (first.text, first.place, first.subset) == (turn.text, turn.place, turn.subset):
            findings.drop(turn, "repeated turn")
        else:
            findings.fault([turn], f"{first.origin} describes the same speech otherwise; keep one")
            yield turn


def _check_places(turns: Sequence[Utterance], findings: Findings) -> None:
    """Refuse slips in coordinates, and give each region one spelling."""
    at_place = group_by((turn for turn in turns if turn.place), lambda turn: turn.known_place)
    if at_place:
        middle, reach_km = typical_area(at_place)
        for place, group in at_place.items():
            with findings.on(*group):
                if place == (0, 0):
                    raise InputError("`0 0` lies in the ocean; give the place's coordinates")
                refuse_swapped(place, middle, reach_km)
    spellings: dict[str, str] = {}
    regions = group_by(turns, lambda turn: turn.region)
    for region in sorted(regions, key=lambda region: (-len(regions[region]), region)):
        tidy = re.sub(r"\s*>\s*", ">", region)
        tidy = spellings.setdefault(tidy.casefold(), tidy)
        for turn in regions[region]:
            turn.region = tidy


def _check_own_split(turns: Sequence[Utterance], findings: Findings) -> bool:
    """Whether the split is unsound, which leaving out a turn would only hide."""
    sets = group_by((t for t in turns if not findings.is_faulty(t)), lambda turn: turn.subset)
    if not sets.keys() - {""}:
        return False
    for group in group_by(sets.pop("", []), lambda turn: turn.speaker).values():
        findings.fault(group, f"has no split, as others have; give {', '.join(SETS)}")
    leaks = Problems()
    find_leaks({"train": [], "test": []} | sets, leaks)
    for message in leaks.messages:
        findings.add(message)
    return bool(leaks.messages)
