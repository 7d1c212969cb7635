"""wav2vec2, XLS-R and MMS against transformers, and through the recipe."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file, save_file

import espnet_geo
from benchmarks.corpus_forms import write_rows
from espnet_geo.audio.reading import read_stretch, seekable
from espnet_geo.backbones.loading import load_backbone
from espnet_geo.bundle import Bundle
from espnet_geo.errors import InputError
from espnet_geo.formats.utterance import Utterance
from espnet_geo.hub import model_folder
from tests.helpers import EAST, FLANDERS, geo, noise, random_adapters, refusal, shared
from tests.recipe.test_real_corpus import run, write_corpus

# As people fine-tune XLS-R, the blank comes last.
TOKENS = ["|", "A", "B", "I", "S", "T", "'", "[UNK]", "[PAD]"]
SIZES = {
    "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48,
    "conv_dim": [16] * 4, "conv_stride": [5, 4, 4, 4], "conv_kernel": [10, 8, 4, 4],
    "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "initializer_range": 0.2,
}  # fmt: skip
XLS_R = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
NO_DROPOUT = dict.fromkeys(("hidden_dropout", "activation_dropout", "attention_dropout"), 0.0)
IPA = "ʃaː ə"  # noqa: RUF001


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def write_model(folder, kind="Wav2Vec2ForCTC", vocab=None, language=None, **settings):
    torch.manual_seed(0)
    settings = SIZES | {"vocab_size": len(TOKENS), "pad_token_id": len(TOKENS) - 1} | settings
    getattr(transformers, kind)(transformers.Wav2Vec2Config(**settings)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if kind == "Wav2Vec2ForCTC":
        (folder / "vocab.json").write_text(json.dumps(vocab or numbered(TOKENS)))
        specials = {"unk_token": "[UNK]", "pad_token": "[PAD]", "target_lang": language}
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", **specials).save_pretrained(folder)
    return folder


def stock(folder, waves, **language):
    """transformers' logits and text for each wave."""
    options = language | {"ignore_mismatched_sizes": bool(language)}
    model = transformers.Wav2Vec2ForCTC.from_pretrained(folder, **options).eval()
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder, **language)
    extract = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    with torch.inference_mode():
        inputs = (extract(wave, sampling_rate=16000, return_tensors="pt") for wave in waves)
        logits = [model(own.input_values).logits[0] for own in inputs]
    return logits, [tokenizer.decode(own.argmax(dim=1)) for own in logits]


def texts(model, waves, **options):
    return [r.text for r in espnet_geo.load(model, **options).transcribe_all(waves, 16000)]


@pytest.mark.slow
def test_the_published_model_gives_transformers_text_and_times_its_words():
    clips, waves = sorted(shared("fillets-nl").rglob("*.ogg"))[::500], []
    try:
        folder = model_folder("facebook/wav2vec2-base-960h")
    except InputError as error:
        pytest.skip(str(error))
    for clip in clips:
        with seekable(clip) as sound:
            waves.append(read_stretch(sound, 16000))
    recognizer = espnet_geo.load("facebook/wav2vec2-base-960h", greedy=True)
    results = dict(recognizer.decode(waves, timed=True))
    assert [results[n].text for n in range(len(waves))] == stock(folder, waves)[1]
    assert all([word.text for word in r.words] == r.text.split() for r in results.values())


@pytest.mark.parametrize("settings", [{}, XLS_R])
@torch.inference_mode()
def test_a_padded_batch_gives_transformers_logits_text_and_word_peaks(tmp_path, settings):
    folder, waves = write_model(tmp_path, **settings), [noise(2), noise(0.9, 1), noise(0.3, 2)]
    backbone, (logits, expected) = load_backbone(folder), stock(folder, waves)
    frames = backbone.subsample_all([backbone.features(wave) for wave in waves])
    for encoded, theirs in zip(backbone.encode(backbone.model, frames), logits, strict=True):
        torch.testing.assert_close(backbone.ctc_logits(encoded)[:, :-1], theirs, atol=1e-4, rtol=0)
    assert texts(folder, waves) == expected
    assert backbone.features(noise(0.01)) is None

    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
    offsets = tokenizer.decode(logits[0].argmax(dim=1), output_word_offsets=True).word_offsets
    [(_, result)] = espnet_geo.load(folder).decode(waves[:1], timed=True)
    assert [word.text for word in result.words] == [own["word"] for own in offsets] != []
    for word, own in zip(result.words, offsets, strict=True):
        assert -0.07 < word.start - 0.02 * own["start_offset"] < 0.02
        assert -0.02 < word.end - 0.02 * own["end_offset"] < 0.11


def test_a_beam_finds_a_text_with_ctcs_own_probability_wherever_the_blank_is(tmp_path):
    folder, wave = write_model(tmp_path), noise(0.3)
    hypotheses = espnet_geo.load(folder, nbest=3).transcribe(wave, 16000).hypotheses
    scores = stock(folder, [wave])[0][0].log_softmax(dim=1)
    assert len(hypotheses) == 3
    for ids, score in hypotheses:
        sizes = [len(scores)], [len(ids)], TOKENS.index("[PAD]"), "sum"
        loss = torch.nn.functional.ctc_loss(scores[:, None], torch.tensor([ids]), *sizes)
        assert score == pytest.approx(-float(loss), abs=1e-3)


def test_the_loss_is_transformers(tmp_path):
    backbone, waves = load_backbone(write_model(tmp_path)), [noise(1), noise(0.5, 1)]
    labels = [torch.tensor(backbone.tokens.encode(text)) for text in ("is 't ab", "<unk> a")]
    model = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path).eval()
    inputs = transformers.Wav2Vec2FeatureExtractor()(waves, sampling_rate=16000).input_values
    pairs = zip(inputs, labels, strict=True)
    theirs = sum(model(torch.tensor(x)[None], labels=y[None]).loss for x, y in pairs) / 2
    features, pad = [backbone.features(wave) for wave in waves], torch.nn.utils.rnn.pad_sequence
    speech = pad(features, True), torch.tensor([*map(len, features)])
    ours = backbone.loss(backbone.model, *speech, pad(labels, True, -1), torch.tensor([8, 3]))[0]
    assert labels[1].tolist() == [7, 0, 1]
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)


@pytest.mark.parametrize("rule", ["lora", "gloria"])
def test_a_bundle_moves_and_its_export_gives_the_same_text_in_transformers(tmp_path, rule):
    backbone, wave = load_backbone(write_model(tmp_path / "start")), noise(1)
    adapters = random_adapters(backbone, rule, front_end=True)
    Bundle(backbone, adapters, bounds=FLANDERS).save(tmp_path / "bundle")
    plain = texts(tmp_path / "start", [wave])
    shutil.rmtree(tmp_path / "start")
    place = EAST if rule == "gloria" else None
    adapted = espnet_geo.load(tmp_path / "bundle").transcribe(wave, 16000, place).text
    geo(
        "export", "--model", tmp_path / "bundle", "--output_dir", tmp_path / "out", "--place", *EAST
    )
    assert stock(tmp_path / "out", [wave])[1] == [adapted] != plain


def test_mms_takes_a_language_fetches_its_layers_and_keeps_it(tmp_path, monkeypatch):
    folder = tmp_path / "models--some--mms/snapshots/abc"
    dutch = ["[PAD]", "[UNK]", "|", "ë", "n"]
    vocab = {"eng": numbered(TOKENS), "nld": numbered(dutch)}
    write_model(folder, vocab=vocab, language="eng", adapter_attn_dim=4, **XLS_R)
    state = load_file(folder / "model.safetensors")
    layers = {key: torch.randn_like(t) for key, t in state.items() if "adapter_layer" in key}
    layers |= {"lm_head.weight": torch.randn(5, 32), "lm_head.bias": torch.zeros(5)}

    def download(name, revision, allow_patterns):
        assert (name, revision) == ("some/mms", "abc")
        save_file(layers, folder / allow_patterns[0])

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    waves = [noise(1)]
    assert texts(folder, waves) == stock(folder, waves)[1]
    ours = texts(folder, waves, language="nld")
    assert ours == stock(folder, waves, target_lang="nld")[1]
    assert "ë" in ours[0]
    load_backbone(folder, {"language": "nld"}).save(tmp_path / "saved")
    assert texts(tmp_path / "saved", waves) == ours == stock(tmp_path / "saved", waves)[1]
    with pytest.raises(InputError, match="has no language nl; use a code"):
        espnet_geo.load(folder, language="nl")


def test_new_characters_leave_the_text_as_it_was_but_in_small_letters(tmp_path):
    backbone, waves = load_backbone(write_model(tmp_path / "start")), [noise(1)]
    assert backbone.fit_to([Utterance("u", "r", None, text="Is 't <unk> ab")]) == {}
    choices = backbone.fit_to([Utterance("u", "r", None, text=IPA)])
    wider = load_backbone(tmp_path / "start", choices)
    assert len(choices["characters"]) == 3
    assert wider.tokens.decode(wider.tokens.encode(IPA)) == IPA
    wider.save(tmp_path / "saved")
    before = texts(tmp_path / "start", waves)[0].lower().replace("[unk]", "[UNK]")
    assert texts(tmp_path / "saved", waves) == [before] == stock(tmp_path / "saved", waves)[1]


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(InputError, match="offers no choice of language"):
        espnet_geo.load(write_model(tmp_path / "a"), language="nl")
    with pytest.raises(InputError, match="stands for a space"):
        load_backbone(tmp_path / "a").fit_to([Utterance("u", "r", None, text="a|b")])
    (tmp_path / "a/vocab.json").unlink()
    with pytest.raises(InputError, match=r"has no vocab\.json"):
        espnet_geo.load(tmp_path / "a")
    with pytest.raises(InputError, match="add_adapter"):
        espnet_geo.load(write_model(tmp_path / "b", add_adapter=True))


def tones(text):
    """A tenth of a second for each character, at a pitch of its own."""
    hertz = np.repeat([500 * (1 + IPA.index(character)) for character in text], 1600)
    return 0.3 * np.sin(2 * np.pi * hertz.cumsum() / 16000)


@pytest.mark.slow
def test_a_model_that_was_only_pretrained_learns_ipa_with_adapters_and_heads(tmp_path):
    start = write_model(tmp_path / "xls-r", "Wav2Vec2ForPreTraining", **XLS_R, **NO_DROPOUT)
    with pytest.raises(InputError, match="is only pretrained"):
        espnet_geo.load(start)
    rows = [["audio", "text", "speaker", "lat", "lon"]]
    for n, text in enumerate([IPA, IPA[::-1], IPA[1:], IPA[:3]] * 6):
        soundfile.write(tmp_path / f"{n}.wav", tones(text), 16000)
        rows.append([f"{n}.wav", text, n // 4, 51 + n // 4 % 2 / 10, 3 + n // 4 / 10])
    learning = {"optim_conf": {"lr": 0.005}, "max_epoch": 1, "num_iters_per_epoch": 400}
    settings = {
        "training": {"accum_grad": 1, "batch_size": 4, "bfloat16": False},
        "extends": "wav2vec2",
        "finetuning": learning,
        "adapter_training": {"max_epoch": 1},
        "head": {"max_epoch": 2, "min_seconds": 0.5, "max_seconds": 1},
        "ship": "crh_gloria",
    }
    corpus = write_rows(tmp_path / "ipa.csv", rows)
    exp = run(corpus, "a", "--backbone", start, "--stop_stage", 11, **settings)
    recognizer = espnet_geo.load(exp / "model")
    for text in (IPA, IPA[::-1]):
        [(_, result)] = recognizer.decode([tones(text)], timed=True)
        assert (result.text, [word.text for word in result.words]) == (text, text.split())
        assert result.status == "unreliable"  # as so few places cannot show more
    assert recognizer.bundle.adapters.settings.rule == "gloria"

    message = run(write_corpus(tmp_path, 2, "ŋ"), "b", "--backbone", exp / "model", main=refusal)
    assert "needs new characters" in message


def test_auto_leaves_it_exact_at_any_width(tmp_path, monkeypatch):
    monkeypatch.setattr("espnet_geo.backbones.base.LEAST_NARROWED_WIDTH", 0)
    assert espnet_geo.load(write_model(tmp_path), dtype="auto").settings["precision"] == "float32"
