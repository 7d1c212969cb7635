import math
import sys
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest
import torch

import espnet_geo
from espnet_geo.errors import InputError
from espnet_geo.files import read_json
from espnet_geo.formats.kaldi import read_texts
from espnet_geo.language_models.arpa import write_arpa
from espnet_geo.language_models.kneser_ney import estimate
from espnet_geo.language_models.ngram import Ngram, estimate_over_tokens
from espnet_geo.recipe.stages.ngram import without_held_out
from tests.helpers import TINY, WAVES, assert_equals_stock, geo, noise, random_backbone, stock


def sentences(count=300, words=30):
    rng, known = Random(0), [f"w{n}" for n in range(words)]
    weights = [1 / (1 + n) ** 1.5 for n in range(words)]
    return [rng.choices(known, weights, k=rng.randrange(9)) for _ in range(count)]


class PlainArpa:
    """The format's definition, under the methods of KenLM that ESPnet calls."""

    def __init__(self, path):
        with open(path, encoding="utf-8") as file:
            rows = [line.rstrip("\n").split("\t") for line in file if "\t" in line]
        self.probs = {tuple(row[1].split()): float(row[0]) for row in rows}
        self.backoffs = {tuple(row[1].split()): float(row[2]) for row in rows if row[2:]}

    def log_prob(self, *ngram):
        if ngram in self.probs:
            return self.probs[ngram]
        return self.backoffs.get(ngram[:-1], 0) + self.log_prob(*ngram[1:])

    def NullContextWrite(self, state):
        state.words = ()

    def BaseScore(self, state, word, after):
        after.words = (*state.words, word if (word,) in self.probs else "<unk>")[-8:]
        return self.log_prob(*after.words)


@pytest.fixture
def model(tmp_path):
    """A folder with a backbone and an n-gram over some of its tokens."""
    (backbone := random_backbone()).save(tmp_path)
    write_arpa(
        tmp_path / "3gram.arpa", estimate_over_tokens(backbone, map(" ".join, sentences()), 3)
    )
    return tmp_path


@pytest.mark.parametrize(("order", "ctc_weight"), [(1, 0.3), (2, 1.0), (4, 0.3)])
def test_hypotheses_are_stocks(tmp_path, monkeypatch, order, ctc_weight):
    kenlm = SimpleNamespace(LanguageModel=PlainArpa, State=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "kenlm", kenlm)  # which has no wheel
    random_backbone().save(tmp_path)
    write_arpa(path := tmp_path / "lm.arpa", estimate(sentences(), order))
    search = {"beam_size": 3, "nbest": 2, "ctc_weight": ctc_weight}
    bundle = espnet_geo.load(tmp_path, ngram_file=path).bundle
    assert_equals_stock(bundle, stock(tmp_path, ngram_file=str(path), **search), WAVES, search)


@pytest.mark.parametrize("count", [1, 300])
def test_after_any_context_the_probabilities_add_up_to_one(tmp_path, count):
    write_arpa(tmp_path / "lm.arpa", model := estimate(sentences(count), 4))
    plain = PlainArpa(tmp_path / "lm.arpa")
    for context in [(), *Random(0).choices(list(plain.probs), k=50)]:
        probs = (10 ** plain.log_prob(*context[-3:], word) for word in model.words)
        assert sum(probs) == pytest.approx(1, abs=1e-5)


def test_a_bigram_is_chen_and_goodmans(tmp_path):
    write_arpa(tmp_path / "lm.arpa", estimate(texts := sentences(), 2))
    plain = PlainArpa(tmp_path / "lm.arpa")
    pairs = Counter(p for t in texts for p in zip(["<s>", *t], [*t, "</s>"], strict=True))
    n = Counter(pairs.values())
    discounts = {c: c - (c + 1) * n[1] / (n[1] + 2 * n[2]) * n[c + 1] / n[c] for c in (1, 2, 3)}
    after = {word: count for (first, word), count in pairs.items() if first == "w3"}
    freed = sum(discounts[min(count, 3)] for count in after.values())
    for word, count in after.items():
        kept = count - discounts[min(count, 3)] + freed * 10 ** plain.probs[word,]
        assert plain.probs["w3", word] == pytest.approx(math.log10(kept / sum(after.values())))


def test_kenlms_binary_file_gives_way_to_the_text_beside_it(model):
    (model / "3gram.bin").write_bytes(b"mmap lm http://kheafield.com/code format version 5\n\0")
    loaded = (espnet_geo.load(model, ngram_file=model / f"3gram.{end}") for end in ("bin", "arpa"))
    assert len({own.bundle.fingerprint for own in loaded}) == 1
    (model / "3gram.arpa").unlink()
    with pytest.raises(InputError, match="KenLM's binary form"):
        espnet_geo.load(model, ngram_file=model / "3gram.bin")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: text.index("\\3-grams")], "cut short"),
        (lambda text: "a list of words\n", "no plain ARPA file"),
        (lambda text: text.replace("\tw0 w1\t", "\tw0 stray\t"), r"arpa:\d+: is no 2-gram"),
        (lambda text: text.replace("\tw0 w0\t", "\tw0 <unk>\t"), "context is not listed"),
        (lambda text: text.replace("w", "word"), "is not over the tokens"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(model, edit, message):
    path = model / "3gram.arpa"
    path.write_text(edit(path.read_text()))
    with pytest.raises(InputError, match=message):
        espnet_geo.load(model, ngram_file=path)


def test_a_file_saved_on_windows_scores_alike(model):
    saved = b"\xef\xbb\xbf" + (model / "3gram.arpa").read_bytes().replace(b"\n", b"\r\n")
    (model / "windows.arpa").write_bytes(saved)
    ngrams = (Ngram(random_backbone(), model / name) for name in ("3gram.arpa", "windows.arpa"))
    assert torch.equal(*(own.scorer(1).step(torch.zeros(1, 1).long()) for own in ngrams))


def test_whisper_follows_an_ngram_over_its_tokens_with_a_beam(toy, tmp_path):
    backbone = espnet_geo.load(toy).bundle.backbone
    write_arpa(tmp_path / "lm.arpa", estimate_over_tokens(backbone, ["wat is 't schip"] * 50, 3))
    recognizer = espnet_geo.load(toy, ngram_file=tmp_path / "lm.arpa", ngram_weight=100)
    assert recognizer.options.beam_size == 5
    assert recognizer.with_options(beam_size=1).with_options().options.beam_size == 1
    recognizer.bundle.backbone.allow_tokens(ids := backbone.tokens.encode("wat is 't schip"))
    with torch.inference_mode():
        [batch] = recognizer.encode([noise(2)], None, {})
        [found] = recognizer._search(batch.encoded, batch.model, recognizer.options, False)
    assert found.nbest[0].token_ids == ids


def test_extra_text_loses_the_lines_that_repeat_held_out_text():
    held_out = ["ja dat was in de oorlog toen wij nog klein waren"]
    lines = [
        "ja",
        "wij nog klein waren",
        "nee dat was in de oorlog toen ja",
        "was in de oorlog hier",
    ]
    assert without_held_out(lines, held_out) == ["ja", "was in de oorlog hier"]


def test_the_recipe_weighs_an_ngram_on_dev_and_ships_it(work, tmp_path, caplog):
    texts = [read_texts(work / "data/demo" / name / "text") for name in ("all", "test")]
    (tmp_path / "extra.txt").write_text("\n".join(texts[0].values()).upper())
    settings = TINY.read_text().replace("head_rows: true", "head_rows: false")
    (tmp_path / "c.yaml").write_text(settings + "ngram: {order: 4, weights: [1.0]}\n")
    flags = ["--config", tmp_path / "c.yaml", "--lm_text", tmp_path / "extra.txt"]
    geo("run", "--work_dir", work, "--stage", 9, "--stop_stage", 11, *flags)
    [counts] = [own.message.split() for own in caplog.records if "extra text" in own.message]
    assert int(counts[5]) >= len(texts[1])
    choice = read_json(work / "exp/demo/choice/choice.json")
    plain, fused = (own for own in choice["trials"] if own["system"] == "crh_gloria")
    assert fused["wer"] < plain["wer"]
    flags = ["--model", work / "exp/demo/model", "--data_dir", work / "data/demo/test"]
    geo("decode", *flags, "--two_pass", "--output_dir", tmp_path / "out")
    folders = tmp_path / "out", work / "exp/demo/decode/crh_gloria"
    assert read_json(folders[0] / "provenance.json")["ngram_weight"] == 1
    assert len({(own / "1best_recog/text").read_text() for own in folders}) == 1
