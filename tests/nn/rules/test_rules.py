import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from geopy.distance import great_circle
from scipy import special
from transformers import WhisperConfig, WhisperModel

import espnet_geo
from espnet_geo.backbones.base import padded
from espnet_geo.backbones.whisper.backbone import WhisperBackbone
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.nn.adapters import Adapters, AdapterSettings
from espnet_geo.nn.low_rank import set_lengths
from espnet_geo.nn.rules import rule_digest
from espnet_geo.nn.rules.radial import Radial
from espnet_geo.nn.weights import count_parameters
from tests.helpers import (
    EAST,
    FLANDERS,
    REGIONS,
    WEST,
    assert_same_result,
    noise,
    random_adapters,
    random_backbone,
    stock,
    write_tables,
)
from tests.nn.test_adapters import COORDS, float64, papers_gate

RULES = ["lora", "gloria", "regional", "gc_lora", "gated_gc_lora", "radial"]
LAYER = "encoder.encoders.1.self_attn.linear_out"


def gated_convolution(z, p):
    """GC-LoRA's u, for one utterance with no padding."""
    value, gate = np.split(z @ p["widen.weight"].T + p["widen.bias"], 2, axis=1)
    channels = np.pad(value * special.expit(gate), ((15, 15), (0, 0))).T
    kernels = p["depthwise.weight"][:, 0]
    local = np.stack([*map(np.correlate, channels, kernels)], axis=1) + p["depthwise.bias"]
    normed = (local - local.mean()) / np.sqrt(local.var() + 1e-5) * p["norm.weight"] + p[
        "norm.bias"
    ]
    return normed * special.expit(normed) @ p["narrow.weight"].T + p["narrow.bias"]


def own_block(place):
    nearest = min(REGIONS, key=lambda trained: great_circle(place, trained).km)
    first = 4 * sorted(set(REGIONS.values())).index(REGIONS[nearest])
    return slice(first, first + 4)


@pytest.mark.parametrize("rule", RULES)
def test_a_padded_batch_follows_the_formula_for_each_utterance_alone(rule):
    backbone, lengths = random_backbone(), [40, 7, 1]
    adapters = random_adapters(backbone, rule, ["attention_output"], alpha=8)
    factors, base = dict(adapters.factors())[LAYER], float64(backbone.model.get_submodule(LAYER))
    bound, x, p = (
        adapters.bind(backbone.model, adapters.gates(COORDS)),
        torch.randn(3, 40, 16),
        float64(factors),
    )
    set_lengths(bound, torch.tensor(lengths))
    outputs = bound.get_submodule(LAYER)(x).detach()
    for row, place in enumerate(FLANDERS.unscale(COORDS.numpy())):
        frames = x[row, : lengths[row]].double().numpy()
        block = own_block(place) if rule == "regional" else slice(None)
        z = frames @ p["down"][block].T
        z = z + gated_convolution(z, p) if "gc_lora" in rule else z
        if rule == "radial":
            bumps = special.softmax(p["gate_in.weight"] @ COORDS[row].numpy() + p["gate_in.bias"])
            z = z * (1 + 10 * (p["gate_out.weight"] @ bumps + p["gate_out.bias"]))
        elif "gate_in.weight" in p:
            z = z * papers_gate(factors)[row]
        expected = frames @ base["weight"].T + base["bias"] + 8 / 4 * z @ p["up"][:, block].T
        np.testing.assert_allclose(outputs[row, : lengths[row]], expected, atol=2e-5)


@pytest.mark.parametrize("front_end", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_a_stored_adapter_decodes_in_a_batch_as_it_did_alone(rule, front_end, tmp_path):
    backbone = random_backbone(encoder="e_branchformer" if front_end else "conformer")
    before = copy.deepcopy(backbone.model.state_dict())
    adapters = random_adapters(backbone, rule, alpha=8, front_end=front_end)
    bundle, audios = Bundle(backbone, adapters, bounds=FLANDERS), [noise(0.5, 1), noise(2, 2)]
    places = [WEST, EAST] if adapters.needs_place else None
    bundle.save(tmp_path)
    batched = espnet_geo.load(tmp_path, beam_size=2).transcribe_all(audios, 16000, places)
    for index, audio in enumerate(audios):
        alone = Recognizer(bundle, beam_size=2).transcribe(audio, 16000, places and places[index])
        assert_same_result(batched[index], alone)
    plain = Recognizer(Bundle(backbone), beam_size=2).transcribe(audios[1], 16000)
    assert abs(plain.hypotheses[0].score - batched[1].hypotheses[0].score) > 0.01
    torch.testing.assert_close(backbone.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("subsampling", ["conv2d", "conv2d6"])
def test_gc_loras_training_loss_ignores_padding(subsampling):
    backbone = random_backbone(encoder="transformer", input_layer=subsampling)
    adapters = random_adapters(backbone, "gc_lora")
    features, text = [torch.randn(frames, 20) for frames in (200, 63)], torch.tensor([[3, 4]])

    def loss(batch):
        bound, count = adapters.bind(backbone.model, adapters.gates(None)), len(batch)
        return backbone.loss(bound, *padded(batch), text.repeat(count, 1), torch.full((count,), 2))[
            0
        ]

    alone = sum(loss([one]) for one in features) / 2
    assert loss(features).item() == pytest.approx(alone.item(), rel=1e-5)


def test_a_regions_adapter_and_a_front_end_fold_into_a_stock_model(tmp_path):
    backbone = random_backbone()
    adapters = random_adapters(backbone, "regional", alpha=2, front_end=True)
    (bundle := Bundle(backbone, adapters, bounds=FLANDERS)).export(tmp_path, EAST)
    ours = Recognizer(bundle, beam_size=3).transcribe(noise(1), 16000, EAST).hypotheses[0]
    theirs = stock(tmp_path, beam_size=3)(noise(1))[0]
    assert (ours.token_ids, ours.score) == (
        theirs[2],
        pytest.approx(float(theirs[3].score), abs=1e-3),
    )


def test_gc_lora_is_refused_in_the_decoder_and_in_an_export(tmp_path):
    backbone = random_backbone()
    with pytest.raises(InputError, match=r"would see the future in decoder\."):
        random_adapters(backbone, "gc_lora", ["self_attn.linear_out"])
    with pytest.raises(InputError, match="cannot be folded"):
        Bundle(backbone, random_adapters(backbone, "gc_lora"), bounds=FLANDERS).export(
            tmp_path, EAST
        )


@pytest.mark.parametrize(
    ("rule", "target", "count"),
    [
        ("lora", "attention_query_value", 24 * 2 * (2 * 8 * 1024)),
        ("gc_lora", "attention_output", 24 * (2 * 8 * 1024 + 144 + 256 + 16 + 72)),
    ],
)
def test_the_counts_on_whisper_mediums_shapes(rule, target, count):
    heads = {"encoder_attention_heads": 16, "decoder_attention_heads": 16}
    with torch.device("meta"):
        model = WhisperModel(WhisperConfig(d_model=1024, encoder_layers=24, **heads))
        assert (
            count_parameters(
                Adapters(model, WhisperBackbone.layer_names, AdapterSettings(rule, 8, [target]))
            )
            == count
        )


def test_radial_features_are_gaussian_bumps_of_the_distance_to_spread_out_training_places():
    rng = np.random.default_rng(0)
    places = FLANDERS.unscale(rng.uniform(-1, 1, (200, 2)))
    options = Radial.options_for(dict.fromkeys(places, ""), FLANDERS)
    anchors = FLANDERS.unscale(np.array(options["anchors"]) / options["stretch"])
    km = np.array([[great_circle(a, b).km for b in anchors] for a in [*anchors, *places]])
    spacing = np.sort(km[:32], axis=1)[:, 1]
    assert km[32:].min(axis=1).max() <= 1.02 * spacing.min()  # no place is further from all
    layer, coords = Radial(8, 8, 4, **options), torch.from_numpy(FLANDERS.scale(places))
    expected = special.softmax(-((km[32:] / spacing.mean()) ** 2) / 2, axis=1)
    np.testing.assert_allclose(layer.gate_in(coords).softmax(1).detach(), expected, atol=0.01)
    assert (layer.gate(coords) == 1).all()


OWN_RULE = """
from espnet_geo.nn.rules.lora import Lora

class EastOnly(Lora):
    needs_place = True

    def gate(self, coords):
        return (coords[:, 1:] > 0).float()
"""


def test_a_rule_of_the_users_own_package_loads_from_a_bundle(tmp_path, monkeypatch):
    write_tables(tmp_path / "own_rules", **{"__init__.py": "from .east import EastOnly"})
    write_tables(tmp_path / "own_rules", **{"east.py": OWN_RULE})
    monkeypatch.syspath_prepend(tmp_path)
    backbone, before = random_backbone(), rule_digest("own_rules.EastOnly")
    adapters = random_adapters(backbone, "own_rules.EastOnly")
    Bundle(backbone, adapters, bounds=FLANDERS).save(tmp_path / "model")
    loaded, bare = espnet_geo.load(tmp_path / "model"), Recognizer(Bundle(backbone))
    west, east = (loaded.transcribe(noise(1), 16000, at).hypotheses[0] for at in (WEST, EAST))
    assert west.score == pytest.approx(bare.transcribe(noise(1), 16000).hypotheses[0].score)
    assert east.score != pytest.approx(west.score)
    write_tables(tmp_path / "own_rules", **{"east.py": OWN_RULE.replace("> 0", "> 0.5")})
    assert rule_digest("own_rules.EastOnly") != before


@pytest.mark.parametrize(("folder", "code"), [("model", OWN_RULE), ("elsewhere", "")])
def test_a_bundle_cannot_name_its_own_code_or_a_module_that_is_no_rule(
    bundle, tmp_path, monkeypatch, folder, code
):
    bundle.adapters.settings = replace(bundle.adapters.settings, rule="planted.EastOnly")
    bundle.save(tmp_path / "model")
    write_tables(tmp_path / folder, **{"planted.py": f"{code}\nraise SystemExit('it ran')"})
    monkeypatch.syspath_prepend(tmp_path / folder)
    with pytest.raises(InputError, match="never runs code"):
        espnet_geo.load(tmp_path / "model")
