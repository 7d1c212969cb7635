import subprocess

import numpy as np

from espnet_geo.corpus.demo.dialects import SOUND_CHANGES, pronounce
from espnet_geo.corpus.demo.lexicon import LEXICON
from espnet_geo.corpus.demo.synthesis import DemoSize, plan_dialects, speak
from espnet_geo.geo.places import Place


def test_no_two_standard_words_sound_alike():
    assert len({word.phonemes() for word in LEXICON.values()}) == len(LEXICON)


def test_one_sound_means_different_words_in_different_places():
    rng, ieper, leuven = np.random.default_rng(0), Place(50.85, 2.89), Place(50.88, 4.70)
    assert pronounce(LEXICON["bijt"], ieper, rng).vowel == "ie"
    assert pronounce(LEXICON["bit"], leuven, rng).vowel == "ie"


def test_espeak_knows_every_phoneme():
    changed = [LEXICON["bad"]._replace(**{change.part: change.after}) for change in SOUND_CHANGES]
    phonemes = [word.phonemes() for word in changed]
    text = "\n".join(f"[[{word}]]." for word in phonemes)
    heard = subprocess.run(["espeak-ng", "-vnl", "-qx", text], capture_output=True, text=True)
    assert heard.stdout.replace("_|", "").split() == phonemes


def test_a_seed_gives_the_same_recording(tmp_path):
    recording = next(plan_dialects(DemoSize(segments_per_recording=2), seed=3))
    first = speak(recording, tmp_path)
    audio = first[0].audio.read_bytes()
    assert [(u.start, u.end) for u in first] == [(0, 10), (10, 20)]
    assert speak(recording, tmp_path) == first
    assert first[0].audio.read_bytes() == audio
