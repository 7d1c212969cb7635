from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from espnet2.bin.asr_inference import Speech2Text

from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.bin import cli
from espnet_geo.bundle import Bundle
from espnet_geo.corpus.importing import import_corpus
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.heads import HEADS, HeadSettings
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.nn.heads.distribution import DistributionHead
from espnet_geo.nn.rules import rule_named
from espnet_geo.recipe.systems import SYSTEMS

PAPERS_SYSTEMS = {
    name: system
    for name, system in SYSTEMS.items()
    if name != "stage5" and system.adapters in (None, "lora", "gloria")
}
ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests" / "tiny.yaml"
FLANDERS = Bounds(51.0, 4.0, 0.4, 1.6)
WEST, EAST = (50.8, 2.5), (51.3, 5.5)
REGIONS = {WEST: "west", (51.2, 3.0): "west", EAST: "east", (50.7, 4.2): "south"}
TARGETS = ["encoder.*.feed_forward*", "src_attn"]


def seeds(quick, in_all):
    """Those past the first few run with the slow tests."""
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(in_all)]


def geo(*args):
    cli.main([str(arg) for arg in args])


def refusal(*args, main=cli.main):
    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    assert str(stop.value).startswith("error: ")
    return str(stop.value)


def noise(seconds, seed=0):
    """Bursts of changing loudness and colour, so that frames differ."""
    rng = np.random.default_rng(seed)
    bursts = [
        np.convolve(rng.normal(size=800), rng.normal(size=6), "same") * rng.uniform(0.001, 0.05)
        for _ in range(int(seconds * 20) + 1)
    ]
    return np.concatenate(bursts)[: round(seconds * 16000)].astype(np.float32)


def write_audio(path, seconds=2.0, rate=16000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)
    soundfile.write(path, np.tile(tone[:, None], channels), rate, format="WAV")
    return path


def write_tables(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (folder / name.replace("wav_scp", "wav.scp")).write_text(text, encoding="utf-8")
    return folder


def read_corpus(source, tmp_path=None, **options):
    audio = (tmp_path or source.parent) / "converted"
    return import_corpus(source, audio, CorpusOptions(**options)).utterances


def shared(name):
    if not (path := ROOT.parent / "shared/data" / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path


def random_backbone(seed=0, encoder="conformer", words=40, model_conf=None, **encoder_conf):
    torch.manual_seed(seed)
    sizes = {"attention_heads": 2, "linear_units": 24, "num_blocks": 2}
    if encoder == "conformer":
        encoder_conf = {"macaron_style": True, "rel_pos_type": "latest"} | encoder_conf
    backbone = EspnetBackbone(
        {
            "token_type": "word",
            "token_list": ["<blank>", "<unk>", *(f"w{n}" for n in range(words)), "<sos/eos>"],
            "frontend_conf": {"n_mels": 20, "hop_length": 160},
            "encoder": encoder,
            "encoder_conf": {"output_size": 16} | sizes | encoder_conf,
            "decoder": "transformer",
            "decoder_conf": sizes,
            "model_conf": model_conf or {},
        }
    )
    # Sharp outputs and a likely blank and end, as in a trained model, make lengths vary.
    model = backbone.model
    if model.ctc:
        model.ctc.ctc_lo.weight *= 5
        model.ctc.ctc_lo.bias[0] += 5
    if model.decoder:
        model.decoder.output_layer.weight *= 3
        model.decoder.output_layer.bias[-1] += 1
    return backbone


def random_adapters(backbone, rule="gloria", targets=None, **settings):
    kind = rule_named(rule)
    options = kind.options_for(REGIONS, FLANDERS)
    targets = targets or list(kind.usual_targets or backbone.default_targets)
    adapters = backbone.new_adapters(AdapterSettings(rule, 4, targets, options=options, **settings))
    for parameter in adapters.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return adapters.eval()


def random_bundle(seed=0):
    backbone = random_backbone(seed)
    heads = {"crh": Crh(backbone.width, HeadSettings())}
    adapters = random_adapters(backbone)
    heads["early"] = Crh(backbone.width, HeadSettings(block=1))
    heads["distribution"] = DistributionHead(backbone.width, HEADS["distribution"].settings).eval()
    return Bundle(backbone, adapters, heads, FLANDERS)


def as_published(folder):
    """The bundle with nothing that would withhold a place, however little its heads have learnt."""
    bundle = Bundle.load(folder)
    bundle.heads.pop("ridge", None)
    return replace(bundle, head_choice=None)


def stock(folder, **search):
    """Stock ESPnet, with exact CTC scores."""
    return Speech2Text(folder / "config.yaml", folder / "model.pth", ctc_window_margin=0, **search)


def assert_same_result(ours, theirs):
    assert ours.text == theirs.text
    assert ours.place == pytest.approx(theirs.place, abs=1e-4)
    assert ours.hypotheses[0].score == pytest.approx(theirs.hypotheses[0].score, abs=1e-3)


WAVES = [noise(seconds, seed) for seed, seconds in enumerate([0.9, 2.0, 0.6, 1.4])]


def assert_equals_stock(bundle, reference, waves, search, batch_sizes=(3,), place=None):
    eos = bundle.backbone.model.eos
    expected = [reference(wave) for wave in waves]
    # With intermediate CTC, ESPnet returns its outputs too.
    expected = [nbest[0] if isinstance(nbest, tuple) else nbest for nbest in expected]
    assert any(ids for nbest in expected for _, _, ids, _ in nbest)
    for batch_size in batch_sizes:
        recognizer = Recognizer(bundle, batch_size=batch_size, **search)
        results = recognizer.transcribe_all(waves, 16000, place and [place] * len(waves))
        for ours, theirs in zip(results, expected, strict=True):
            # At the length limit, ESPnet leaves its end token in the text.
            assert [h.token_ids for h in ours.hypotheses] == [
                [i for i in ids if i != eos] for _, _, ids, _ in theirs
            ]
            assert [h.score for h in ours.hypotheses] == pytest.approx(
                [float(h.score) for *_, h in theirs], abs=2e-3
            )
            assert all(ours.text == text or eos in ids for text, _, ids, _ in theirs[:1])


def edit_distance(ref, hyp):
    """By the textbook's table, as a reference that shares nothing with the scoring."""
    row = list(range(len(hyp) + 1))
    for i, wanted in enumerate(ref, 1):
        above, row = row, [i]
        for j, found in enumerate(hyp):
            row.append(min(row[j] + 1, above[j + 1] + 1, above[j] + (wanted != found)))
    return row[-1]
