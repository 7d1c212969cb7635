import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from espnet2.schedulers.warmup_lr import WarmupLR

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.training.encoder_cache import EncoderCache
from espnet_geo.training.heads import CropSampler, train_head
from espnet_geo.training.schedule import HeadSchedule
from tests.helpers import FLANDERS

SCHEDULE = HeadSchedule(max_epoch=12, batch_size=8, lr=0.02, warmup_steps=10)


@pytest.fixture
def stretches(tmp_path):
    """Speakers of 2 to 98 s at 5 frames a second, whose frames hold their coordinates."""
    coords = np.random.default_rng(0).uniform(-0.9, 0.9, (49, 2))
    lengths = 10 * np.arange(1, 50)
    np.repeat(coords, lengths, axis=0).astype(np.float16).tofile(tmp_path / "cache.f16")
    starts = (lengths.cumsum() - lengths).tolist()
    spans = zip(starts, lengths.tolist(), FLANDERS.unscale(coords), strict=True)
    speakers = [(*span, "cache.f16") for span in spans]
    index = {"width": 2, "frames_per_second": 5, "speakers": speakers}
    (tmp_path / "cache.json").write_text(json.dumps(index))
    return CropSampler(EncoderCache(tmp_path / "cache.json"), SCHEDULE, "cpu")


def trained(stretches, checkpoint, schedule=SCHEDULE):
    torch.manual_seed(0)
    head = Crh(2, HeadSettings())
    return train_head(head, stretches, stretches, FLANDERS, schedule, 0, checkpoint)


def test_stretches_are_3_to_60_s_of_one_speaker(stretches):
    seconds = []
    for batch in stretches.draw(200, np.random.default_rng(0)):
        for frames, length, place in zip(*batch, strict=True):
            assert np.abs(frames[:length].numpy() - FLANDERS.scale([place])).max() < 1e-3
            seconds.append(length / 5)
    assert 3 <= min(seconds) < 4
    assert 55 < max(seconds) <= 60


def test_the_head_learns_and_resumes_to_the_same_result(stretches, tmp_path):
    error_km = trained(stretches, tmp_path / "whole.pth")
    assert error_km < 5
    assert trained(stretches, tmp_path / "cut.pth", replace(SCHEDULE, max_epoch=1)) > error_km
    assert trained(stretches, tmp_path / "cut.pth") == error_km


def test_the_cache_holds_the_stock_encoders_output(finished):
    model = load_backbone(finished / "exp/demo/finetuned").model
    cache = EncoderCache(finished / "exp/demo/encoder_cache/dev.json")
    place = cache.speakers[-1].place
    said = [u for u in kaldi.read_directory(finished / "data/demo/dev") if u.place == place]
    expected = [
        model.encode(torch.tensor(samples)[None], torch.tensor([len(samples)]))[0][0]
        for _, samples in waveforms(said, 16000)
    ]
    np.testing.assert_allclose(cache.frames_of(cache.speakers[-1]), torch.cat(expected), atol=5e-3)


def test_the_default_schedule_is_espnets():
    scheduler = WarmupLR(optimizer := torch.optim.SGD([torch.zeros(1)], 1.0), SCHEDULE.warmup_steps)
    for step in range(30):
        assert SCHEDULE.rate_factor(step, 30) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_a_head_whose_error_is_never_a_number_fails(stretches, tmp_path):
    head = Crh(2, HeadSettings())
    torch.nn.init.constant_(next(head.parameters()), torch.nan)
    with pytest.raises(InputError, match="NaN in every epoch"):
        train_head(head, stretches, stretches, FLANDERS, SCHEDULE, 0, tmp_path / "c.pth")
