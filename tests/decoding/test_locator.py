import numpy as np
import pytest
import torch

from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from tests.helpers import FLANDERS, noise


def stock_frames(bundle, wave, block=None):
    """The stock encoder's output, or that of a block under the final norm."""
    model, seen = bundle.backbone.model, []
    layer = model.encoder.encoders[(block or 0) - 1]
    with layer.register_forward_hook(lambda _, __, output: seen.append(output[0][0])):
        model.encode(torch.tensor(wave)[None], torch.tensor([len(wave)]))
    return model.encoder.after_norm(seen[0])


def place_from(head, frames):
    return FLANDERS.unscale(head(frames, torch.tensor([frames.size(1)])).detach().numpy())[0]


@pytest.mark.parametrize(("name", "block"), [("crh", None), ("early", 1), ("distribution", None)])
def test_a_speakers_place_is_the_head_on_all_their_frames_in_a_row(bundle, name, block):
    waves = [noise(0.6, 1), noise(2, 2), noise(1.1, 3), noise(0.01)]
    results = Recognizer(bundle, name).transcribe_all(waves, 16000, speakers="abaa")
    frames = [stock_frames(bundle, wave, block) for wave in waves[:3]]
    expected = place_from(bundle.heads[name], torch.cat(frames[::2], dim=1))
    assert results[0].place == results[2].place == pytest.approx(expected, abs=1e-4)
    alone = Recognizer(bundle, name).transcribe(waves[1], 16000)
    assert alone.place == pytest.approx(place_from(bundle.heads[name], frames[1]), abs=1e-4)
    assert results[1].place == pytest.approx(alone.place, abs=1e-4)
    assert results[0].text == Recognizer(bundle).transcribe(waves[0], 16000, results[0].place).text
    assert (results[3].place, bool(results[0].radius_km)) == (None, name == "distribution")


def test_the_first_pass_of_an_early_head_stops_at_its_block(bundle):
    locator, speech = Recognizer(bundle, "early").locator, [("a", noise(1))]
    expected = locator.pooled(speech)
    bundle.backbone.model.encoder.encoders[1] = None
    assert locator.pooled(speech) == expected


def test_pooling_stops_after_a_minute_of_usable_speech(bundle):
    locator = Recognizer(bundle).locator
    minute = [("a", noise(20, seed)) for seed in range(3)]
    expected = locator.pooled(minute)
    assert locator.pooled([("a", np.zeros(16000 * 70)), *minute, ("a", noise(9, 9))]) == expected
    assert locator.pooled(minute[:2]) != expected


def test_a_head_that_the_bundle_lacks_is_refused(bundle):
    del bundle.heads["early"]
    with pytest.raises(InputError, match="no coordinate head early; use crh or distribution"):
        Recognizer(bundle, "early")
