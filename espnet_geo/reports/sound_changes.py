"""On the demo the sound changes are known, so the atlas can be checked against them."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from scipy.stats import mannwhitneyu

from espnet_geo.data.demo.dialects import SOUND_CHANGES, SoundChange
from espnet_geo.data.demo.lexicon import LEXICON
from espnet_geo.geo.places import Place
from espnet_geo.reports.atlas import Changes
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.word_changes import WordChange

SIGNIFICANCE = 0.05
# A change counts as present where it touches at least this share of its words.
LEAST_SHARE = 0.25

Sound = tuple[str, str]  # a part of the syllable, and what stands there
SOUNDS = sorted(
    {sound for word in LEXICON.values() for sound in word._asdict().items() if sound[1]}
)


def suffering_sounds(words: Mapping[str, WordChange]) -> list[Sound]:
    """The sounds whose words gain more errors than other words. Knows nothing of the changes."""
    gains = {word: c.more_errors / c.said for word, c in words.items() if word in LEXICON}
    sounds = []
    for part, sound in SOUNDS:
        own = [gain for word, gain in gains.items() if getattr(LEXICON[word], part) == sound]
        others = [gain for word, gain in gains.items() if getattr(LEXICON[word], part) != sound]
        if (
            own
            and others
            and mannwhitneyu(own, others, alternative="greater").pvalue < SIGNIFICANCE / len(SOUNDS)
        ):
            sounds.append((part, sound))
    return sounds


def _present(places: Sequence[Place]) -> dict[Sound, SoundChange]:
    shares = {change: fmean(map(change.probability, places)) for change in SOUND_CHANGES}
    by_share = sorted(shares, key=shares.__getitem__)
    return {(c.part, c.before): c for c in by_share if shares[c] >= LEAST_SHARE}


def write_sound_changes(
    page: Document, changes: Changes, places: Sequence[Sequence[Place]]
) -> None:
    """`places` has those of each component's utterances."""
    rows: list[list[Cell]] = []
    found, hits, misses, expected = set(), 0, 0, 0.0
    for number, (words, where) in enumerate(zip(changes, places, strict=True), 1):
        sounds, present = suffering_sounds(words), _present(where) if where else {}
        real = [present[sound] for sound in sounds if sound in present]
        others = [sound for part, sound in sounds if (part, sound) not in present]
        found |= set(real)
        hits, misses = hits + len(real), misses + len(others)
        expected += len(sounds) * len(present) / len(SOUNDS)
        named = (f"{change.before}→{change.after or '∅'} ({change.side})" for change in real)
        rows.append([number, ", ".join(named), ", ".join(others)])
    page.say(
        "### Against the demo's known sound changes",
        f"Each of the lexicon's {len(SOUNDS)} sounds is tested blindly: do its words gain "
        "more errors than other words (Mann-Whitney, 5% over all sounds)? "
        f"Of {hits + misses} such findings, {hits} are a sound that does change where the "
        f"component is strong; chance would give {expected:.1f}. "
        f"They cover {len(found)} of the demo's {len(SOUND_CHANGES)} changes.",
    )
    page.table("sound_changes", ResultTable(["Component", "Changes found", "Other sounds"], rows))
