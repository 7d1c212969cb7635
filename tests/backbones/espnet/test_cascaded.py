import pytest
import torch
import yaml
from torch import nn

import espnet_geo
from espnet_geo.backbones.loading import load_backbone, untrained
from espnet_geo.errors import InputError
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.nn.weights import count_parameters, read_weights
from espnet_geo.recipe.config import load_config
from tests.helpers import TINY, geo, noise

SIZES = {"attention_heads": 2, "linear_units": 24, "num_blocks": 2}
WORDS = ["<blank>", "<unk>", "ja", "<.>", "<spk>", *(f"w{n}" for n in range(20)), "<sos/eos>"]


def settings(width=16, **conditioning):
    return {
        "input_size": 83,
        "frontend": None,
        "encoder": "conformer",
        "encoder_conf": SIZES
        | {"output_size": width, "rel_pos_type": "latest", "interctc_layer_idx": [1]},
        "subtitle_encoder_conf": SIZES | {"output_size": width, "input_layer": "none"},
        **dict.fromkeys(("decoder", "subtitle_decoder"), "multi_transformer"),
        **dict.fromkeys(("decoder_conf", "subtitle_decoder_conf"), SIZES | {"num_blocks": 1}),
        "model_conf": {"condition_asr_decoder": True, "condition_subtitle_decoder": True}
        | conditioning,
    }


def small(decoder="subtitle", **conditioning):
    torch.manual_seed(0)
    config = settings(**conditioning) | {"token_type": "word", "token_list": WORDS}
    backbone = untrained(config, "small", {"decoder": decoder})
    for parameter in backbone.model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return backbone


def with_positions(x):
    angles = torch.arange(x.size(1))[:, None] * 10000 ** -(torch.arange(0, 16, 2) / 16)
    return 4 * x + torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


def attend(layer, x, memory, causal=False):
    q, k, v = (
        linear(source).unflatten(2, (2, 8)).transpose(1, 2)
        for linear, source in (
            (layer.linear_q, x),
            (layer.linear_k, memory),
            (layer.linear_v, memory),
        )
    )
    mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return layer.linear_out(mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize(
    ("name", "fixed", "order"),
    [
        ("verbatim", True, "cs"),
        ("verbatim", False, "cs"),
        ("subtitle", True, "sc"),
        ("subtitle", False, "cc"),
    ],
)
def test_each_decoder_reads_the_encoders_as_described(name, fixed, order):
    backbone, text = small(name, fix_conditioning=fixed), torch.tensor([[2, 7, 9, 5]])
    model, features = backbone.model, backbone.features(noise(1))
    conformer = model.encoder((features - features.mean(0))[None], torch.tensor([len(features)]))[
        0
    ][0]
    x = with_positions(conformer)
    for layer in model.subtitle_encoder.encoders:
        x = x + attend(layer.self_attn, layer.norm1(x), layer.norm1(x))
        x = x + layer.feed_forward(layer.norm2(x))
    first, second = ({"c": conformer, "s": model.subtitle_encoder.after_norm(x)}[n] for n in order)
    decoder, sos = model.decoder if name == "verbatim" else model.subtitle_decoder, len(WORDS) - 1
    given, [layer] = nn.functional.pad(text, (1, 0), value=sos), decoder.decoders
    x = with_positions(decoder.embed[0](given))
    x = x + attend(layer.self_attn, layer.norm1(x), layer.norm1(x), causal=True)
    x = x + attend(layer.src_attn, layer.norm2(x), first)
    x = x + attend(layer.multi_attn, layer.norm3(x), second)
    x = x + layer.feed_forward(layer.norm4(x))
    expected = decoder.output_layer(decoder.after_norm(x)).log_softmax(dim=2)

    [encoded] = backbone.encode(model, [backbone.subsample(features)])
    cached = backbone.decoder(model, encoded[None], torch.tensor([len(encoded)]))
    steps = torch.cat([cached.step(token[:, None]) for token in given.t()], dim=1)
    torch.testing.assert_close(steps, expected, atol=1e-4, rtol=0)
    loss, _, _ = backbone.loss(
        model, features[None], torch.tensor([len(features)]), text, torch.tensor([4])
    )
    assert float(loss) == pytest.approx(
        -float(expected[0, range(5), [2, 7, 9, 5, sos]].sum()), abs=1e-3
    )


def test_a_published_folder_loads_under_its_own_names_with_either_decoder(tmp_path):
    backbone = small(fix_conditioning=True)
    (tmp_path / "tokens.txt").write_text("\n".join(WORDS) + "\n")
    paths = dict.fromkeys(("token_list", "src_token_list"), "/users/x/data/lang/tokens.txt")
    config = settings(fix_conditioning=True) | paths | {"token_type": "word"}
    (tmp_path / "train.yaml").write_text(yaml.safe_dump(config))
    torch.save(backbone.model.state_dict(), tmp_path / "model.pth")
    assert "encoder.embed.out.0.weight" in read_weights(tmp_path / "model.pth")[0]
    assert load_backbone(tmp_path).fingerprint == backbone.fingerprint
    waves, texts = [noise(0.7), noise(1.2, 1)], set()
    for name in ("subtitle", "verbatim"):
        recognizer = espnet_geo.load(tmp_path, decoder=name, beam_size=3, minlenratio=-3)
        together = recognizer.transcribe_all(waves, 16000)[0]
        alone = recognizer.transcribe(waves[0], 16000)
        assert together.hypotheses[0].score == pytest.approx(alone.hypotheses[0].score, abs=1e-3)
        texts.add(alone.text)
    assert len(texts) == 2
    assert backbone.tokens.decode([4, 2, 3, 1, 2]) == "ja. <unk> ja"
    with pytest.raises(InputError, match="no choice of language"):
        espnet_geo.load(tmp_path, language="nl")


def test_sizes_at_the_papers_dimensions():
    config, words = load_config("paper"), ["<blank>", "<unk>", *map(str, range(4998))]
    with torch.device("meta"):
        backbone = untrained(config.model | {"token_type": "word", "token_list": words}, "paper")
        adapters = backbone.new_adapters(AdapterSettings("gloria", 128, backbone.default_targets))
        head = Crh(backbone.width, HeadSettings())
    whole = count_parameters(backbone.model)
    assert 175e6 < whole < 185e6
    assert 0.09 < count_parameters(adapters) / whole < 0.1
    assert count_parameters(head) / whole < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["subtitle", "verbatim"])
def test_a_small_one_goes_through_the_whole_recipe(tmp_path, decoder):
    model = settings(32, fix_conditioning=True, ctc_weight=0.5)
    short = {"num_iters_per_epoch": 15, "scheduler_conf": {"max_steps": 30}}
    config = {"extends": str(TINY), "model": model, "backbone_training": short}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    geo(
        "run",
        "--config",
        tmp_path / "c.yaml",
        "--work_dir",
        tmp_path,
        "--decoder",
        decoder,
        "--stop_stage",
        15 if decoder == "verbatim" else 11,
    )
    before, after = (
        read_weights(tmp_path / f"exp/demo/{n}/model.pth")[0] for n in ("backbone", "finetuned")
    )
    changed = {key.partition(".")[0] for key in before if not before[key].equal(after[key])}
    own = "subtitle_decoder" if decoder == "subtitle" else "decoder"
    assert changed == {"encoder", "subtitle_encoder", "ctc", own}
    recognizer = espnet_geo.load(tmp_path / "exp/demo/model")
    assert recognizer.transcribe(noise(1), 16000).status == "unfamiliar"
    assert any(name.startswith(f"{own}/") for name in recognizer.bundle.adapters.layers)


@pytest.mark.parametrize("setting", ["task_labels", "joint_decoder"])
def test_a_variant_that_would_decode_wrongly_is_refused(setting):
    small(**{setting: False})
    with pytest.raises(InputError, match=f"model_conf.{setting} is True"):
        small(**{setting: True})
