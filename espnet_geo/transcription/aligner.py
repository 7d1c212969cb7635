"""Word times for a transcript that exists. A long text is first matched with what was heard."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from espnet_geo.audio import vad
from espnet_geo.audio.reading import Channels
from espnet_geo.decoding import forced
from espnet_geo.decoding.locator import Location
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.formats.annotation import Annotation, Segment, Word
from espnet_geo.formats.tiers import ALIGNED
from espnet_geo.text import join_words, split_words
from espnet_geo.transcription.interview import Interview, SpeakerPlace
from espnet_geo.transcription.matching import Match, matched_runs
from espnet_geo.transcription.options import TranscribeOptions
from espnet_geo.transcription.transcriber import ROUND_SECONDS, SpeakerLocations, Transcriber
from espnet_geo.transcription.turns import texts_of
from espnet_geo.transcription.windows import in_rounds, pack

MOST_SECONDS = 30.0  # of a stretch that is aligned at once
MARGIN_SECONDS, LONG_PAUSE_SECONDS = 0.4, 2.0
MOST_LETTERS_A_SECOND = 40
# Where hardly a word of several has this confidence, the text is probably of other speech.
SOME_CONFIDENCE, SURE_SHARE, LEAST_JUDGED_WORDS = 0.05, 0.15, 4
NOT_ALIGNED, PARTLY_ALIGNED, MISMATCH = "not aligned", "partly aligned", "text may not match"


class _Stretch(NamedTuple):
    """Audio with the words that are said in it."""

    segment: Segment
    passage: int
    words: range


def _cut_after(run: Sequence[Match], shares: Sequence[float], seconds: float) -> int:
    """How many words of a run to align together: up to a pause between two anchors."""
    used, options = 0.0, []
    for count, (match, following) in enumerate(zip(run, [*run[1:], None], strict=True), 1):
        used += shares[match.word]
        if count > 1 and (used > 1 or match.end - run[0].start > seconds):
            break
        pause = following.start - match.end if following else math.inf
        is_sure = not following or (match.is_anchor and following.is_anchor)
        if is_sure and pause > LONG_PAUSE_SECONDS:
            return count
        options.append((is_sure, pause, count))
    return max(options[len(options) // 2 :])[2]


def _judge(segment: Segment) -> None:
    sure = sum(word.confidence >= SOME_CONFIDENCE for word in segment.words)
    if segment.untimed_words():
        segment.doubt = PARTLY_ALIGNED if segment.words else NOT_ALIGNED
    elif len(segment.words) >= LEAST_JUDGED_WORDS and sure < SURE_SHARE * len(segment.words):
        segment.doubt = MISMATCH
    segment.is_pending = False


class Aligner(Transcriber):
    prefix, resumes = ALIGNED, False

    def __init__(self, recognizer: Recognizer, options: TranscribeOptions) -> None:
        if not options.reads_turns:
            raise InputError("`align` needs the transcript, and takes one channel or the mix")
        super().__init__(recognizer, options)

    def _report_failure(self, reason: str) -> None:
        """No place is reported anyway."""

    def cut(self, sounds: Channels, annotation: Annotation | None) -> list[Segment]:
        """The passages of the transcript; for plain text, the speech in which to look for it."""
        if not annotation:
            raise InputError("has no transcript beside it; give an EAF, a TextGrid or a .txt file")
        [(channel, sound)] = sounds.items()
        if annotation.has_times:
            passages = texts_of(annotation, self._options.tiers, sound.seconds)
        else:
            passages = annotation.tiers[0].segments
        if not passages:
            raise InputError(f"{annotation.path} holds no text")
        if not annotation.has_times:
            return self._cutter.joined(self._cutter.speech_in(sounds, Segment(0, sound.seconds)))
        return [replace(passage, channel=channel) for passage in passages]

    def locate(
        self, sounds: Channels, segments: Sequence[Segment], left_out: Collection[str] = ()
    ) -> tuple[dict[str, Location], list[SpeakerPlace]]:
        """Only to adapt to. No place is reported."""
        needs_place = self._recognizer.bundle.needs_place
        return super().locate(sounds, segments)[0] if needs_place else {}, []

    def decode(
        self, sounds: Channels, interview: Interview, at: SpeakerLocations, given: Annotation | None
    ) -> Iterator[float]:
        assert given
        recognizer, passages = self._recognizer.for_recording(), interview.segments
        if not given.has_times:
            text = " ".join(line.text for line in given.tiers[0].segments)
            passages = [Segment(0, interview.seconds, text, channel=next(iter(sounds)))]
        texts, stretches = [split_words(passage.text) for passage in passages], []
        backbone = recognizer.bundle.backbone
        most_tokens = (backbone.vocabulary.most_steps or math.inf) - 1
        shares = [[len(forced.spelling(backbone, w)) / most_tokens for w in own] for own in texts]
        seconds = min(MOST_SECONDS, backbone.max_seconds)
        for number, passage in enumerate(passages):
            if given.has_times and passage.seconds <= seconds and sum(shares[number]) <= 1:
                if self._could_hold(sounds, passage):
                    stretches.append(_Stretch(passage, number, range(len(texts[number]))))
                continue
            speech = (
                self._cutter.speech_in(sounds, passage) if given.has_times else interview.segments
            )
            heard = [replace(own, words=[], is_pending=True) for own in self._cutter.joined(speech)]
            for share in self._decode(recognizer, sounds, heard, at):
                yield (passage.start + share * passage.seconds) / interview.seconds / 2
            words, spans = [w for s in heard for w in s.words], [(s.start, s.end) for s in heard]
            runs = matched_runs(texts[number], words, spans)
            stretches += _stretches(passage, number, runs, shares[number], seconds)

        timed: list[forced.Timed] = [[None] * len(own) for own in texts]
        by_segment = {id(stretch.segment): stretch for stretch in stretches}

        def share_of(segment: Segment) -> float:
            _, number, words = by_segment[id(segment)]
            return sum(shares[number][words.start : words.stop])

        segments = (stretch.segment for stretch in stretches)
        windows = pack(segments, self._packed_seconds, share=share_of)
        for own in in_rounds(windows, ROUND_SECONDS):
            contents = [[by_segment[id(segment)] for segment in window.segments] for window in own]
            slots = [
                [(n, s.passage, w) for n, s in enumerate(c) for w in s.words] for c in contents
            ]
            speech_in, places = self._inputs(sounds, own, at)
            said = [[texts[passage][word] for _, passage, word in listed] for listed in slots]
            results = forced.align(recognizer, speech_in, said, places)
            for window, listed, result in zip(own, slots, results, strict=True):
                for (number, passage_number, word), found in zip(listed, result, strict=True):
                    timed[passage_number][word] = found and window.on_the_recordings_clock(
                        found, number
                    )
            yield (1 + own[-1].segments[-1].end / interview.seconds) / 2

        for passage, found_words in zip(passages, timed, strict=True):
            passage.words = list(filter(None, found_words))
        if not given.has_times:
            lines = given.tiers[0].segments
            passages = list(_by_line(passages[0], lines, timed[0], stretches))
        for passage in passages:
            _judge(passage)
        interview.segments, interview.language = passages, backbone.language

    def _could_hold(self, sounds: Channels, passage: Segment) -> bool:
        fits = len(passage.text) <= MOST_LETTERS_A_SECOND * (passage.seconds + MARGIN_SECONDS)
        return (
            fits
            and passage.seconds > 0
            and (passage.seconds < 1 or vad.has_speech(self._samples(sounds, passage), self._rate))
        )


def _stretches(
    passage: Segment,
    number: int,
    runs: Sequence[list[Match]],
    shares: Sequence[float],
    seconds: float,
) -> Iterator[_Stretch]:
    """Each reaches a little past its words, and at most halfway to the next."""
    parts, longest = [], seconds - 2 * MARGIN_SECONDS
    for run in runs:
        while run:
            count = _cut_after(run[:1000], shares, longest)
            parts.append(run[:count])
            run = run[count:]
    middles = [(one[-1].end + other[0].start) / 2 for one, other in pairwise(parts)]
    for part, (earliest, latest) in zip(
        parts, pairwise([passage.start, *middles, passage.end]), strict=False
    ):
        start = round(max(earliest, part[0].start - MARGIN_SECONDS), 3)
        end = round(min(latest, part[-1].end + MARGIN_SECONDS, start + seconds), 3)
        if end > start:
            segment = replace(passage, start=start, end=end)
            yield _Stretch(segment, number, range(part[0].word, part[-1].word + 1))


def _goes_on(segment: Segment, line: Segment, words: Sequence[Word]) -> bool:
    if not (segment.line == line.line and segment.words and words):
        return False
    pause, seconds = words[0].start - segment.words[-1].end, words[-1].end - segment.words[0].start
    return pause <= LONG_PAUSE_SECONDS and seconds <= MOST_SECONDS


def _by_line(
    whole: Segment, lines: Sequence[Segment], timed: forced.Timed, stretches: Sequence[_Stretch]
) -> Iterator[Segment]:
    """Plain text's segments: its lines, cut where they are long, pause long or were not found."""
    stretch_of = {word: n for n, stretch in enumerate(stretches) for word in stretch.words}
    words = [(line, text) for line in lines for text in split_words(line.text)]
    segments: list[Segment] = []
    for _, own in groupby(range(len(words)), lambda n: (words[n][0].line, stretch_of.get(n))):
        numbers = list(own)
        line, text = words[numbers[0]][0], join_words(words[n][1] for n in numbers)
        found = [word for n in numbers if (word := timed[n])]
        if segments and _goes_on(last := segments[-1], line, found):
            last.text, last.words = join_words([last.text, text]), last.words + found
        else:
            segments.append(replace(line, text=text, words=found, channel=whole.channel))
    # Text without times gets the room between its neighbours.
    following, reached = whole.end, 0.0
    for segment in reversed(segments):
        segment.end = segment.words[-1].end if segment.words else following
        following = segment.words[0].start if segment.words else following
    for segment in segments:
        segment.start = max(reached, segment.words[0].start) if segment.words else reached
        segment.end = reached = max(segment.start, segment.end)
        yield segment
