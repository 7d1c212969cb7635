"""Stage 15: the words that each component of the atlas serves.

On the demo the sound changes are known, so the components are checked against them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from espnet_geo.corpus.demo.dialects import SOUND_CHANGES, SoundChange
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.files import read_json, write_json
from espnet_geo.formats import kaldi
from espnet_geo.geo.places import Place
from espnet_geo.recipe.experiment import Experiment
from espnet_geo.recipe.planning import model_with, study_file, study_steps
from espnet_geo.recipe.studies.atlas import Atlas, atlas_file, by_region
from espnet_geo.recipe.systems import SYSTEMS, hyp_file, search_of
from espnet_geo.reports.document import Document
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.alignment import align, aligned_words
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.tables import ORACLE
from espnet_geo.workflow import Job, Once, Step

if TYPE_CHECKING:
    from espnet_geo.decoding.recognizer import Recognizer

# Where a component has less of its peak weight than this, switching it off says little.
LEAST_WEIGHT = 0.2
WORDS_SHOWN = 8
SIGNIFICANCE = 0.05
# A change counts as present where it touches at least this share of its words.
LEAST_SHARE = 0.25

Sound = tuple[str, str]  # a part of the syllable, and what stands there
SOUNDS = sorted(
    {sound for word in LEXICON.values() for sound in word._asdict().items() if sound[1]}
)


def plan(run: Experiment) -> Iterator[Step]:
    studies = run.config.studies
    # With the atlas's own setting, so that the two go stale together.
    settings = {"utterances": studies.word_utterances, "components": studies.components}
    inputs = [*model_with(run, "gloria"), atlas_file(run), hyp_file(run, ORACLE)]
    return study_steps(
        run, "words", search_of(run, SYSTEMS[ORACLE]) | settings, inputs, _measure, _write_section
    )


def without_component(whole: "Once[Recognizer]", atlas: Atlas, component: int) -> "Recognizer":
    """A recogniser with the component's share taken out of its gates."""
    import torch

    from espnet_geo.decoding.recognizer import Recognizer

    bundle, weight_at = whole().bundle, atlas.weights_of(component)
    pattern = torch.tensor(atlas.components[component]).to(bundle.backbone.device)

    class WithoutComponent(Recognizer):
        def gates(self, places: Sequence[Place]) -> list[torch.Tensor | None]:
            layers = [gate for gate in super().gates(places) if gate is not None]
            weights = pattern.new_tensor([weight_at[place] for place in places])
            remaining = (torch.cat(layers, dim=1) - weights[:, None] * pattern).clamp(min=0)
            return list(remaining.chunk(len(layers), dim=1))

    return WithoutComponent(bundle)


def _measure(run: Experiment, job: Job) -> None:
    """Decode where each component is strongest, without it."""
    from espnet_geo.recipe.decoding import Decoder

    decoder, fitted = Decoder.of(run, job, SYSTEMS[ORACLE]), Atlas.load(atlas_file(run))
    whole = decoder.recognizer
    utterances = kaldi.read_directory(run.evaluated)
    places, results = {u.id: u.known_place for u in utterances}, []
    for component in range(len(fitted.components)):
        weights = fitted.weights_of(component)
        strong = [u for u in utterances if weights[u.known_place] >= LEAST_WEIGHT]
        strong.sort(key=lambda utterance: -weights[utterance.known_place])
        chosen = strong[: run.config.studies.word_utterances]
        decoder.recognizer = Once(partial(without_component, whole, fitted, component))
        decoded = decoder.decode(f"without_{component + 1}", chosen, places)
        results.append({key: result.text for key, result in decoded.items()})
    write_json(study_file(run, "words"), {"texts": results})


@dataclass
class WordChange:
    count: int = 0
    more_errors: int = 0  # below 0 where the change helps
    becomes: Counter[str] = field(default_factory=Counter)  # where it was right before


def _recognised_as(
    references: Sequence[str], hypotheses: Sequence[str]
) -> Iterator[tuple[str, str]]:
    pairs = [(a.split(), b.split()) for a, b in zip(references, hypotheses, strict=True)]
    for pair, steps in zip(pairs, align(pairs), strict=True):
        yield from ((ref, hyp) for _, ref, hyp in aligned_words(*pair, steps) if ref)


def word_changes(
    references: Sequence[str], before: Sequence[str], after: Sequence[str]
) -> dict[str, WordChange]:
    """By reference word, those with the most new errors first."""
    changes = defaultdict[str, WordChange](WordChange)
    pairs = zip(_recognised_as(references, before), _recognised_as(references, after), strict=True)
    for (word, was), (_, now) in pairs:
        change = changes[word]
        change.count += 1
        change.more_errors += (now != word) - (was != word)
        if was == word != now:
            change.becomes[now] += 1
    return dict(sorted(changes.items(), key=lambda item: (-item[1].more_errors, item[0])))


# For each component, the words of the utterances that were decoded without it.
Changes = Sequence[Mapping[str, WordChange]]


def _write_section(page: Document, run: Experiment, test: EvaluationSet) -> None:
    index = {utterance.id: number for number, utterance in enumerate(test.utterances)}
    oracle, changes, places = test.score(hyp_file(run, ORACLE)), [], []
    for texts in read_json(study_file(run, "words"))["texts"]:
        members = [index[key] for key in texts]
        refs, before = ([column[n] for n in members] for column in (test.texts, oracle.texts))
        changes.append(word_changes(refs, before, [*test.references.normalised(texts).values()]))
        places.append([test.utterances[n].known_place for n in members])
    _write_words(page, Atlas.load(atlas_file(run)), changes)
    if not run.corpus:
        _write_sound_changes(page, changes, places)


def _write_words(page: Document, atlas: Atlas, changes: Changes) -> None:
    regions, means = by_region(atlas)
    rows: list[list[Cell]] = []
    detail: list[list[Cell]] = []
    for number, (words, weights) in enumerate(zip(changes, means, strict=True), 1):
        worse = {word: change for word, change in words.items() if change.more_errors > 0}
        becomes = {word: change.becomes.most_common(1)[0][0] for word, change in worse.items()}
        count = sum(change.count for change in words.values())
        more = sum(change.more_errors for change in words.values())
        worst = list(worse)[:WORDS_SHOWN]
        shown = [f"{word}→{becomes[word] or '∅'} (+{worse[word].more_errors})" for word in worst]
        points = 100 * more / count if count else None
        rows.append([number, regions[weights.argmax()], count, points, ", ".join(shown)])
        detail += [[number, w, c.count, c.more_errors, becomes[w]] for w, c in worse.items()]
    page.say(
        "## What each component does",
        "Its share is taken out of the gates, and the utterances where it is strongest are decoded "
        "again. Each word comes with what it most often becomes, and its number of new errors.",
    )
    header = ["Component", "Strongest in", "Words", "More wrong %", "Words that suffer most"]
    page.table("component_words", ResultTable(header, rows))
    header = ["Component", "Word", "Said", "New errors", "Becomes"]
    page.csv("component_words_all", ResultTable(header, detail))


def suffering_sounds(words: Mapping[str, WordChange]) -> list[Sound]:
    """The sounds whose words gain more errors than other words. Knows nothing of the changes."""
    from scipy.stats import mannwhitneyu  # slow to import

    gains = {word: c.more_errors / c.count for word, c in words.items() if word in LEXICON}
    sounds = []
    for part, sound in SOUNDS:
        own = [gain for word, gain in gains.items() if getattr(LEXICON[word], part) == sound]
        others = [gain for word, gain in gains.items() if getattr(LEXICON[word], part) != sound]
        p = mannwhitneyu(own, others, alternative="greater").pvalue if own and others else 1
        if p < SIGNIFICANCE / len(SOUNDS):
            sounds.append((part, sound))
    return sounds


def _present(places: Sequence[Place]) -> dict[Sound, SoundChange]:
    shares = {change: fmean(map(change.probability, places)) for change in SOUND_CHANGES}
    by_share = sorted(shares, key=shares.__getitem__)
    return {(c.part, c.before): c for c in by_share if shares[c] >= LEAST_SHARE}


def _write_sound_changes(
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
