"""Stock `Speech2Text`, one utterance at a time, is the reference for the search."""

from random import Random

import pytest
import torch

from espnet_geo.bundle import Bundle
from espnet_geo.corpus.speech import waveforms
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.formats import kaldi
from tests.helpers import (
    EAST,
    WAVES,
    assert_equals_stock,
    geo,
    random_adapters,
    random_backbone,
    seeds,
    stock,
)


def compare(backbone, folder, **search):
    backbone.save(folder)
    assert_equals_stock(Bundle(backbone), stock(folder, **search), WAVES, search)


@pytest.mark.parametrize("seed", seeds(12, 24))
def test_random_models_and_search_settings(seed, tmp_path):
    rng = Random(seed)
    beam_size = rng.choice([1, 2, 4, 10])
    compare(
        random_backbone(seed, words=rng.choice([12, 40, 300])),
        tmp_path,
        beam_size=beam_size,
        nbest=rng.choice([1, min(beam_size, 3)]),
        ctc_weight=rng.choice([0.0, 0.3, 0.3, 0.7, 1.0]),
        penalty=rng.choice([0.0, 0.0, 0.6, -0.3]),
        normalize_length=rng.random() < 0.25,
        **rng.choice(
            [
                {},
                {},
                {"maxlenratio": 0.4},
                {"maxlenratio": -7.0, "minlenratio": -6.0},
                {"minlenratio": 0.3},
            ]
        ),
    )


@pytest.mark.parametrize(
    "model",
    [
        {"rel_pos_type": "legacy"},
        {"input_layer": "conv2d6"},
        {"positionwise_layer_type": "conv1d"},
        {"interctc_layer_idx": [1], "interctc_use_conditioning": True},
        {"encoder": "transformer"},
        {"encoder": "e_branchformer", "cgmlp_linear_units": 32},
    ],
    ids=str,
)
def test_other_encoders(model, tmp_path):
    compare(random_backbone(**model), tmp_path, beam_size=3, ctc_weight=0.3)


@pytest.mark.parametrize("ctc_weight", [0.0, 1.0])
def test_a_model_with_only_a_decoder_or_only_ctc(ctc_weight, tmp_path):
    backbone = random_backbone(model_conf={"ctc_weight": ctc_weight})
    backbone.save(tmp_path)
    reference = stock(tmp_path, beam_size=3, ctc_weight=ctc_weight)
    assert_equals_stock(Bundle(backbone), reference, WAVES, {"beam_size": 3})


def test_adapters_on_every_layer_that_takes_one(bundle, tmp_path):
    bundle.adapters = random_adapters(bundle.backbone, targets=["encoder", "decoder"])
    bundle.export(tmp_path, EAST)
    assert_equals_stock(bundle, stock(tmp_path, beam_size=3), WAVES, {"beam_size": 3}, place=EAST)


@pytest.mark.parametrize("place", [None, EAST])
def test_a_trained_model_with_adapters_off_and_folded_in(finished, tmp_path, place):
    model, search = finished / "exp/demo/model", {"beam_size": 4, "ctc_weight": 0.3}
    geo(
        "export",
        "--model",
        model,
        "--output_dir",
        tmp_path,
        *(["--place", *place] if place else []),
    )
    bundle = Bundle.load(model)
    bundle = bundle if place else Bundle(bundle.backbone)
    test_set = waveforms(kaldi.read_directory(finished / "data/demo/test"), 16000)
    waves = [samples[: 40000 - 2000 * n] for n, (_, samples) in enumerate(test_set)][:10]
    assert_equals_stock(bundle, stock(tmp_path, **search), waves, search, (1, 4, 16), place)


def test_greedy_is_espnets_best_path():
    backbone = random_backbone()
    for wave, ours in zip(
        WAVES, Recognizer(Bundle(backbone), greedy=True).transcribe_all(WAVES, 16000), strict=True
    ):
        encoded, _ = backbone.model.encode(torch.tensor(wave)[None], torch.tensor([len(wave)]))
        path = backbone.model.ctc.argmax(encoded)[0].unique_consecutive().tolist()
        assert ours.hypotheses[0].token_ids == [i for i in path if i not in (0, backbone.model.eos)]
