"""A recording as segments: by its given turns, by its channels, or by the voices in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from espnet_geo.audio import vad
from espnet_geo.audio.reading import Channels
from espnet_geo.formats.annotation import Segment

USUAL_CAP_SECONDS = 15.0


@dataclass(frozen=True)
class Cutter:
    cap: float  # of a segment that is found here
    turn_cap: float  # a given turn stays whole up to this
    pause: float  # the longest within a segment, between the VAD's margins
    by_channel: bool = False
    num_speakers: int | None = None
    samples: bool = False  # a few minutes of a long recording are enough

    def cut(self, sounds: Channels, turns: Sequence[Segment]) -> list[Segment]:
        channel, sound = next(iter(sounds.items()))
        if not turns:
            segments = list(self.speech_in(sounds, Segment(0, sound.seconds)))
            if not self.by_channel:
                segments = self._by_voice(sounds, segments, may_cut=True)
            return self.joined(segments)
        segments = []
        for turn in turns:
            if turn.seconds <= self.turn_cap:
                segments.append(replace(turn, channel=channel))
            else:
                segments += self.joined(self.speech_in(sounds, turn))
        if len(turns) > 1 and not any(turn.speaker for turn in turns):
            segments = self._by_voice(sounds, segments, may_cut=False)
        return sorted(segments, key=lambda segment: (segment.start, segment.speaker))

    def speech_in(self, sounds: Channels, turn: Segment) -> Iterator[Segment]:
        find = vad.sample_speech if self.samples else vad.find_speech
        found = find([*sounds.values()], (turn.start, turn.end), self.cap)
        for channel, spans in zip(sounds, found, strict=True):
            speaker = f"channel {channel}" if self.by_channel else turn.speaker
            yield from (Segment(*span, speaker=speaker, channel=channel) for span in spans)

    def _by_voice(self, sounds: Channels, segments: list[Segment], may_cut: bool) -> list[Segment]:
        """One voice needs no name."""
        if self.num_speakers == 1:
            return segments
        from espnet_geo.audio.diarisation import find_turns  # slow to import

        [(channel, sound)], spans = sounds.items(), [(s.start, s.end) for s in segments]
        turns = find_turns(sound, spans, self.num_speakers, may_cut)
        if not any(turn.speaker for turn in turns):
            return segments
        return [Segment(a, b, speaker=f"speaker{n + 1}", channel=channel) for a, b, n in turns]

    def joined(self, segments: Iterable[Segment]) -> list[Segment]:
        """One speaker's neighbours, up to the cap, as a recogniser gains from context."""
        joined: list[Segment] = []
        last_in: dict[int | None, Segment] = {}
        for segment in sorted(segments, key=lambda segment: (segment.start, segment.speaker)):
            last = last_in.get(segment.channel)
            is_near = last and segment.start - last.end <= self.pause
            if (
                last
                and is_near
                and last.speaker == segment.speaker
                and segment.end - last.start <= self.cap
            ):
                last.end = segment.end
            else:
                joined.append(segment)
                last_in[segment.channel] = segment
        return joined
