"""Encoders and decoders that run through ESPnet's own code, beside stock `Speech2Text`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from espnet2.legacy.nets.e2e_asr_common import ErrorCalculator
from rapidfuzz.distance import Levenshtein

import espnet_geo
from espnet_geo.backbones.espnet.error_rates import ErrorRates
from espnet_geo.backbones.loading import untrained
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.training.model import TrainedModel
from espnet_geo.training.ridge import hear_speaker
from tests.helpers import (
    EAST,
    FLANDERS,
    WAVES,
    WEST,
    assert_equals_stock,
    noise,
    random_adapters,
    stock,
    write_audio,
)

SIZES = {"attention_heads": 2, "linear_units": 24, "num_blocks": 2}
WIDE, RNN = SIZES | {"output_size": 16}, {"num_layers": 2, "hidden_size": 8, "output_size": 16}
RNN_DECODER = {"decoder": "rnn", "decoder_conf": {"hidden_size": 8, "att_conf": {"adim": 8}}}
GATED = {"output_size": 16, "attention_heads": 2, "num_blocks": 2, "cgmlp_linear_units": 32}
BLOCKS = {"block_size": 12, "hop_size": 4, "look_ahead": 4}
KINDS = {
    "branchformer": {"encoder": "branchformer", "encoder_conf": GATED},
    "vgg_rnn": {"encoder": "vgg_rnn", "encoder_conf": RNN} | RNN_DECODER,
    "rnn": {"encoder": "rnn", "encoder_conf": RNN | {"subsample": [2, 2]}},
    "blocks": {"encoder": "contextual_block_conformer", "encoder_conf": WIDE | BLOCKS},
    "post-norm": {"decoder_conf": SIZES | {"normalize_before": False}},
    "unused decoder": RNN_DECODER | {"model_conf": {"ctc_weight": 1.0}},
    "before and after": {
        "encoder_conf": WIDE | {"input_layer": "conv1d2"},
        "preencoder": "linear",
        "preencoder_conf": {"input_size": 20, "output_size": 12},
        "postencoder": "length_adaptor",
        "postencoder_conf": {"length_adaptor_n_layers": 1},
    },
}


def backbone_of(settings):
    torch.manual_seed(0)
    usual = {
        "token_type": "word",
        "token_list": ["<blank>", "<unk>", *(f"w{n}" for n in range(20)), "<sos/eos>"],
        "frontend_conf": {"n_mels": 20, "hop_length": 160},
        **{"encoder": "transformer", "encoder_conf": WIDE},
        **{"decoder": "transformer", "decoder_conf": SIZES},
    }
    backbone = untrained(usual | settings, "test")
    if backbone.has_ctc:
        backbone.model.ctc.ctc_lo.weight *= 10
    return backbone


@pytest.mark.parametrize("kind", KINDS)
def test_with_adapters_the_hypotheses_are_stocks(tmp_path, kind):
    backbone = backbone_of(KINDS[kind])
    Bundle(backbone, random_adapters(backbone), bounds=FLANDERS).save(tmp_path / "bundle")
    (bundle := espnet_geo.load(tmp_path / "bundle").bundle).export(tmp_path, EAST)
    search = {"beam_size": 3, "nbest": 2, "ctc_weight": 0.4 if backbone.is_hybrid else 1.0}
    assert_equals_stock(bundle, stock(tmp_path, **search), WAVES[::2], search, place=EAST)


@pytest.mark.parametrize("kind", KINDS)
def test_each_utterance_trains_its_own_gates(kind):
    backbone = backbone_of(KINDS[kind])
    model = TrainedModel(backbone, random_adapters(backbone), None, {"entropy": 0}).eval()
    features = torch.stack([backbone.features(noise(1, seed)) for seed in (0, 1)])
    coords = torch.from_numpy(FLANDERS.scale([WEST, EAST]))
    batch = features, torch.tensor([101, 101]), torch.tensor([[3, 4], [5, 6]]), torch.tensor([2, 2])
    alone = (model(*(x[n : n + 1].clone() for x in (*batch, coords)))[1]["loss"] for n in (0, 1))
    loss, stats, _ = model(*batch, coords)
    assert stats["loss"].item() == pytest.approx(sum(alone).item() / 2, rel=1e-4)
    loss.backward()
    assert all(own.grad.any() for _, own in model.adapters.named_parameters() if own.ndim == 2)


@pytest.mark.parametrize("kind", ["branchformer", "vgg_rnn", "blocks"])
def test_heads_read_it_and_words_are_timed_within_the_audio(tmp_path, kind):
    backbone = backbone_of(KINDS[kind])
    heads = {"early": Crh(backbone.width, HeadSettings(block=1))}
    bundle = Bundle(backbone, random_adapters(backbone), heads, FLANDERS)
    recognizer = Recognizer(bundle, "early", greedy=True)
    results = dict(recognizer.decode([noise(1), noise(0.03)], timed=True))
    assert results[0].place
    assert results[1].skipped == "too short to decode"
    assert 0.9 < results[0].words[-1].end < 1.1
    audio = write_audio(tmp_path / "a.wav")
    stats = hear_speaker(backbone, [Utterance("a", "a", audio, 0, 2)])
    assert stats.means.shape[1:] == (2 * backbone.blocks, backbone.width)


def test_a_model_that_cannot_time_words_still_decodes(tmp_path):
    recognizer = Recognizer(Bundle(backbone_of(RNN_DECODER | {"model_conf": {"ctc_weight": 0.0}})))
    assert recognizer.with_options(beam_size=1).transcribe(noise(0.5), 16000).hypotheses
    with pytest.raises(InputError, match="no CTC layer to time words by"):
        espnet_geo.transcribe(write_audio(tmp_path / "a.wav"), recognizer, tmp_path / "out")


def test_an_rnns_dropout_is_off_in_decoding():
    models = (
        backbone_of(KINDS["rnn"] | {"encoder_conf": RNN | {"dropout": p}}) for p in (0.0, 0.5)
    )
    results = (Recognizer(Bundle(own), greedy=True).transcribe(WAVES[0], 16000) for own in models)
    assert len(set(map(str, results))) == 1


def test_the_volume_is_set_as_by_espnets_preprocessor():
    own, plain = backbone_of({"speech_volume_normalize": 0.5}), backbone_of({})
    wanted = plain.features(WAVES[0] * 0.5 / np.abs(WAVES[0]).max())
    torch.testing.assert_close(own.features(WAVES[0]), wanted, atol=1e-3, rtol=0)


def test_the_error_rates_on_dev_are_espnets(monkeypatch):
    monkeypatch.setitem(sys.modules, "editdistance", SimpleNamespace(eval=Levenshtein.distance))
    settings = ["<blank>", "<space>", "a", "bc", "d"], "<space>", "<blank>", True, True
    torch.manual_seed(0)
    hyps, refs = torch.randint(0, 5, (6, 12)), torch.randint(1, 5, (6, 12))
    refs[0], refs[1, 5:] = -1, -1
    for is_ctc in (False, True):
        ours, theirs = (
            kind(*settings)(hyps, refs, is_ctc) for kind in (ErrorRates, ErrorCalculator)
        )
        assert ours == theirs
