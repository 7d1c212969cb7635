import numpy as np
import pytest

from espnet_geo.corpus.compose import draw_pairs
from espnet_geo.corpus.speech import store_features
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from espnet_geo.scoring.word_errors import WordErrors
from espnet_geo.training.mixture import MixedExamples, Mixture


def stored(folder, tokens):
    """Utterance n has n frames that all hold n, and the one token n."""
    folder.mkdir()
    with (folder / "feats.ark").open("wb") as ark:
        offsets = {n: store_features(ark, f"u{n}", np.full((n, 2), n, np.float32)) for n in tokens}
    kaldi.write_table(folder / "feats.scp", {f"u{n}": f"{ark.name}:{offsets[n]}" for n in tokens})
    kaldi.write_table(folder / "text_int", {f"u{n}": n for n in tokens})
    kaldi.write_table(folder / "speech_shape", {f"u{n}": f"{n},2" for n in tokens})
    return str(folder)


@pytest.mark.parametrize("ratio", [0, 1, 2])
def test_an_epoch_holds_the_ratio_with_speech_and_text_in_one_random_order(tmp_path, ratio):
    folders = [stored(tmp_path / str(n), range(n, n + 9)) for n in (10, 20, 30)]
    examples = MixedExamples(Mixture(*folders, ratio, 1.0, 60.0, space=[1]))
    epoch, orders = examples.draw(600, np.random.default_rng(0)), []
    for key, frames in epoch.items():
        speech, text = examples[key][1].values()
        assert speech[:, 0].tolist() == [n for n in text[::2] for _ in range(n)]
        assert (len(speech), text[1:2].tolist()) == (frames, [1] * (len(text) > 1))
        orders.append(tuple(text[::2] // 10))
    assert orders.count((1,)) == 600 / (1 + ratio)
    for order in ((2, 3), (3, 2)):
        assert orders.count(order) == pytest.approx(300 * ratio / (1 + ratio), rel=0.15)
    assert examples.draw(600, np.random.default_rng(1)) != epoch


def test_pairs_fit_the_model_or_are_refused():
    seconds = np.random.default_rng(0).uniform(1, 25, 200)
    assert seconds[draw_pairs(seconds, 80, 500, 30, np.random.default_rng(0))].sum(1).max() <= 30
    with pytest.raises(InputError, match="lower join_seconds"):
        draw_pairs(seconds, 80, 500, 10, np.random.default_rng(0))


def test_the_mixed_error_rate_counts_han_characters_and_other_words():
    assert WordErrors.between(
        "我想去shopping mall 了", "我 要去 shopping hall了", "MER"
    ) == WordErrors(6, 2)
