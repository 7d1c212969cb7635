import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import WhisperForConditionalGeneration, WhisperProcessor, WhisperTokenizer

import espnet_geo
from espnet_geo.audio.reading import read_stretch, seekable
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.backbones.transformers_base import WEIGHTS
from espnet_geo.backbones.whisper.tokens import WhisperTokens
from espnet_geo.bundle import Bundle
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.nn.heads import HeadSettings
from espnet_geo.nn.heads.crh import Crh
from tests.helpers import (
    EAST,
    FLANDERS,
    geo,
    noise,
    random_adapters,
    refusal,
    shared,
    write_audio,
    write_tables,
)


def generate(folder, wave, **options):
    processor = WhisperProcessor.from_pretrained(folder)
    features = processor(wave, sampling_rate=16000, return_tensors="pt").input_features
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    return processor.decode(
        model.generate(features, **options)[0], skip_special_tokens=True
    ).strip()


@pytest.mark.parametrize("language", ["nl", pytest.param(None, marks=pytest.mark.slow)])
def test_greedy_output_is_that_of_transformers(whisper_tiny, language):
    waves = []
    for clip in sorted(shared("fillets-nl").rglob("*.ogg"))[::500]:
        with seekable(clip) as sound:
            waves.append(read_stretch(sound, 16000))
    ours = espnet_geo.load("openai/whisper-tiny", language=language).transcribe_all(waves, 16000)
    assert [result.text for result in ours] == [
        generate(whisper_tiny, w, language=language) for w in waves
    ]


@pytest.mark.parametrize("seconds", [0.05, 1.2345, 3.99, 4])
def test_features_are_those_of_transformers(toy, seconds):
    backbone, wave = load_backbone(toy), noise(seconds)
    theirs = WhisperProcessor.from_pretrained(toy)(wave, sampling_rate=16000, return_tensors="pt")
    backbone.keeps_level = True
    ours = backbone._log_mel.padded(backbone.features(wave))
    torch.testing.assert_close(ours, theirs.input_features[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("left_out", ["tokenizer.json", "vocab.json"])
def test_tokens_are_those_of_transformers(whisper_tiny, tmp_path, left_out):
    folder = shutil.copytree(whisper_tiny, tmp_path / "w", ignore=lambda *_: [left_out, WEIGHTS])
    ours, theirs = copy.deepcopy(WhisperTokens(folder)), WhisperTokenizer.from_pretrained(folder)
    text = "'t Is één <|nl|> [ɦœys] , 你好!"
    ids = theirs.encode(f" {text}", add_special_tokens=False, split_special_tokens=True)
    assert ours.encode(text) == ids
    assert ours.decode([50258, 50271, *ids, 50400, 50257]) == text


@pytest.mark.parametrize("is_pickled", [False, True])
def test_float16_weights_keep_their_fingerprint_and_values_under_int8(toy, tmp_path, is_pickled):
    folder = shutil.copytree(toy, tmp_path / "half", ignore=shutil.ignore_patterns("model*"))
    state = WhisperForConditionalGeneration.from_pretrained(toy).half().model.state_dict()
    if is_pickled:
        torch.save(state, folder / "pytorch_model.bin")
    else:
        save_file(state, folder / WEIGHTS)
    exact, narrow = (espnet_geo.load(folder, dtype=dtype) for dtype in ("float32", "int8"))
    assert narrow.bundle.fingerprint == exact.bundle.fingerprint
    assert narrow.bundle.backbone.fingerprint == load_backbone(folder).fingerprint
    wanted = Recognizer(Bundle.load(folder).to("cpu", "int8")).transcribe(noise(1), 16000)
    assert narrow.transcribe(noise(1), 16000).text == wanted.text
    assert copy.deepcopy(narrow).transcribe(noise(1), 16000).text == wanted.text
    narrow.bundle.export(tmp_path / "again", None)
    saved = load_backbone(tmp_path / "again").model.encoder.layers[0].fc1.weight
    assert saved.equal(state["encoder.layers.0.fc1.weight"].float())


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_loaded_bundle_locates_with_its_first_pass_and_outlives_its_files(toy, tmp_path, dtype):
    backbone, first = (load_backbone(toy, {"language": "nl"}) for _ in range(2))
    for weight in first.model.encoder.parameters():
        weight.mul_(1.5)
    heads = {"crh": Crh(backbone.width, HeadSettings()).eval()}
    bundle = Bundle(backbone, heads=heads, bounds=FLANDERS, first_pass=first)
    bundle.save(tmp_path)
    loaded = espnet_geo.load(tmp_path, dtype=dtype)
    with (tmp_path / WEIGHTS).open("r+b") as file:  # as `cp` writes over it
        file.write(bytes((tmp_path / WEIGHTS).stat().st_size))
    wanted = Recognizer(bundle.to("cpu", dtype)).transcribe(noise(1), 16000)
    assert loaded.transcribe(noise(1), 16000) == wanted


def test_the_head_gets_only_the_frames_that_hear_audio(toy):
    backbone, wave = load_backbone(toy), noise(1)
    features = WhisperProcessor.from_pretrained(toy)(wave, sampling_rate=16000, return_tensors="pt")
    whole = WhisperForConditionalGeneration.from_pretrained(toy).model.encoder(
        features.input_features
    )
    [heard] = backbone.encode_unadapted([backbone.features(wave)])
    torch.testing.assert_close(heard, whole.last_hidden_state[0, :51], atol=1e-4, rtol=0)


def test_the_loss_is_that_of_transformers_summed_over_the_text_as_in_espnet(toy):
    backbone, wave = load_backbone(toy, {"language": "Dutch"}), noise(1)
    processor = WhisperProcessor.from_pretrained(toy, language="nl", task="transcribe")
    ids = torch.tensor([processor.tokenizer(" één huis!").input_ids])
    labels = ids[:, 1:].masked_fill(torch.arange(ids.size(1) - 1) < 3, -100)
    inputs = processor(wave, sampling_rate=16000, return_tensors="pt").input_features
    theirs = WhisperForConditionalGeneration.from_pretrained(toy)(
        inputs, decoder_input_ids=ids[:, :-1], labels=labels
    )
    text, features = backbone.tokens.encode("één huis!"), backbone.features(wave)
    lengths = torch.tensor([len(features)]), torch.tensor([len(text)])
    loss, _, _ = backbone.loss(
        backbone.model, features[None], lengths[0], torch.tensor([[*text, -1]]), lengths[1]
    )
    assert float(loss) == pytest.approx(theirs.loss.item() * (len(text) + 1), abs=1e-2)


def test_adapters_at_a_place_equal_the_exported_model_in_transformers(toy, tmp_path):
    backbone, wave = load_backbone(toy, {"language": "nl"}), noise(1)
    bundle = Bundle(
        backbone, random_adapters(backbone, targets=backbone.default_targets), bounds=FLANDERS
    )
    bundle.save(tmp_path / "bundle")
    geo(
        "export",
        "--model",
        tmp_path / "bundle",
        "--output_dir",
        tmp_path / "plain",
        "--place",
        *EAST,
    )
    adapted = espnet_geo.load(tmp_path / "bundle").transcribe(wave, 16000, EAST)
    assert adapted.text == generate(
        tmp_path / "plain", wave, return_timestamps=False, force_unique_generate_call=True
    )
    assert adapted.text != Recognizer(Bundle(backbone)).transcribe(wave, 16000).text
    with pytest.raises(InputError, match="keeps the language"):
        espnet_geo.load(tmp_path / "bundle", language="de")


def test_what_whisper_cannot_do_is_refused(toy, tmp_path):
    with pytest.raises(InputError, match=r"has no language vls; use .*nl"):
        espnet_geo.load(toy, language="vls")
    data = write_tables(tmp_path / "d", wav_scp=f"long {write_audio(tmp_path / 'a.wav', 5)}\n")
    message = refusal("decode", "--model", toy, "--data_dir", data, "--output_dir", tmp_path / "o")
    assert "wav.scp:1: long: lasts 5.0 s" in message
    broken = shutil.copytree(toy, tmp_path / "broken")
    config = json.loads((broken / "config.json").read_text())
    for change, expected in (
        ({"decoder_layers": 3}, "lacks 24 tensors"),
        ({"model_type": "bert"}, "supported are"),
    ):
        (broken / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=expected):
            espnet_geo.load(broken)


@pytest.mark.slow
def test_whisper_goes_through_the_recipe_as_backbone_and_as_baseline(toy, finished, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "{extends: whisper, join_seconds: 0, min_recordings: 8, adapters: {rank: 2}, "
        "training: {max_epoch: 1, num_iters_per_epoch: 3}, "
        "finetuning: {max_epoch: 1}, head: {max_epoch: 2}, ship: crh_gloria}"
    )
    flags = [
        "--corpus",
        finished / "data/demo/all",
        "--backbone",
        toy,
        "--baseline",
        toy,
        "--language",
        "nl",
    ]
    geo("run", "--config", tmp_path / "c.yaml", "--work_dir", tmp_path, "--stop_stage", 11, *flags)
    exp = tmp_path / "exp/demo"
    assert f"{toy.name}_zero-shot (outside)" in (exp / "results/summary.csv").read_text()
    texts = (
        (exp / f"decode/{n}/1best_recog/text").read_text()
        for n in ("pretrained", f"{toy.name}_zero-shot")
    )
    assert len(set(texts)) == 1
    assert espnet_geo.load(exp / "model").transcribe(noise(1), 16000).status == "unfamiliar"
    assert load_backbone(exp / "model").fingerprint != load_backbone(toy).fingerprint
