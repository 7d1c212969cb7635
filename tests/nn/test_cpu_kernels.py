import psutil
import pytest
import torch

from espnet_geo.backbones.base import padded
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.nn import cpu_kernels
from espnet_geo.nn.scorers.keys_values import ByteKeysValues
from espnet_geo.nn.view import view
from tests.helpers import assert_same_result, noise, random_backbone, random_bundle


@pytest.mark.parametrize("rows", [1, 7, 300])
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-5), (True, 0.02)])
@pytest.mark.parametrize("has_few_rows", [False, True])
@torch.inference_mode()
def test_a_ready_layer_gives_the_float64_product_for_loud_and_quiet_rows(
    rows, int8, tolerance, has_few_rows
):
    torch.manual_seed(rows)
    layer, x = (
        cpu_kernels.OneDnnLinear(96, 40),
        torch.randn(2, rows, 96) * torch.tensor([1, 1e3])[:, None, None],
    )
    x[0, 0] = 0
    expected = x.double() @ layer.weight.double().t() + layer.bias
    cpu_kernels.prepack_weight(layer, int8, has_few_rows, x.dtype)
    errors = (layer(x) - expected).norm(dim=2) / expected.norm(dim=2)
    assert errors.max() < tolerance
    torch.testing.assert_close(layer(x[:1]), layer(x)[:1])


@torch.inference_mode()
def test_attention_a_head_at_a_time_gives_stock_espnets_encoding_in_a_padded_batch():
    backbone, audios = random_backbone(), [noise(9), noise(4, seed=1)]
    frames = [backbone.subsample(backbone.features(audio)) for audio in audios]
    for ours, audio in zip(backbone.encode(backbone.model, frames), audios, strict=True):
        theirs, _ = backbone.model.encode(torch.tensor(audio)[None], torch.tensor([len(audio)]))
        torch.testing.assert_close(ours, theirs[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_in_reduced_precision_gates_places_and_scores_stay_near_and_in_float32(precision):
    exact, reduced = (
        Recognizer(random_bundle().to("cpu", p), beam_size=2) for p in ("float32", precision)
    )
    wanted, got = (recognizer.transcribe(noise(1), 16000) for recognizer in (exact, reduced))
    assert got.place == pytest.approx(wanted.place, abs=0.02)
    assert got.hypotheses[0].score == pytest.approx(wanted.hypotheses[0].score, rel=0.1)
    torch.testing.assert_close(reduced.gates([got.place]), exact.gates([got.place]), rtol=0, atol=0)


def test_batches_shrink_with_the_free_memory_and_change_no_result(bundle, monkeypatch):
    recognizer, audios, sizes = Recognizer(bundle, beam_size=2), [noise(1, n) for n in range(4)], []
    decode = recognizer._encode_batch
    monkeypatch.setattr(
        recognizer, "_encode_batch", lambda f, *a: sizes.append(len(f)) or decode(f, *a)
    )
    roomy = recognizer.transcribe_all(audios, 16000)
    little = psutil.virtual_memory()._replace(available=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: little)
    for pair in zip(recognizer.transcribe_all(audios, 16000), roomy, strict=True):
        assert_same_result(*pair)
    assert sizes == [4, 1, 1, 1, 1]


@pytest.mark.parametrize("encoder", ["conformer", "transformer", "e_branchformer"])
def test_training_has_stock_espnets_loss_and_gradients(encoder):
    backbone = random_backbone(encoder=encoder)
    features, lengths = padded([backbone.features(noise(n, n)).double() for n in (2, 1)])
    stock = view(backbone.model.double().train().requires_grad_(True), {"frontend": None})
    for dropout in (own for own in stock.modules() if isinstance(own, torch.nn.Dropout)):
        dropout.p = 0.0
    text = torch.tensor([[3, 4, 5], [6, 7, -1]]), torch.tensor([3, 2])
    theirs = stock(features.clone(), lengths, *text)[0]
    ours = backbone.loss(stock, features, lengths, *text)[0]
    gradients = [torch.autograd.grad(loss, [*stock.parameters()]) for loss in (ours, theirs)]
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]))


@pytest.mark.parametrize("seed", range(3))
def test_keys_and_values_in_bytes_give_the_float64_products_as_rows_are_shed(seed):
    torch.manual_seed(seed)
    keys, values = torch.randn(2, 4, 3, 50, 16) * torch.rand(4, 3, 1, 16) * 10
    stored, rows = ByteKeysValues(keys, values), torch.tensor([3, 1])
    stored.scores(torch.randn(4, 3, 2, 16))
    stored.keep(rows)
    queries, weights = torch.randn(2, 3, 2, 16), torch.randn(2, 3, 2, 50).softmax(dim=3)
    for got, wanted in (
        (stored.scores(queries), queries.double() @ keys[rows].double().mT),
        (stored.mix(weights), weights.double() @ values[rows].double()),
    ):
        assert (got - wanted).norm() < 0.01 * wanted.norm()


@pytest.mark.parametrize("has_avx512", [False, True])
@torch.inference_mode()
def test_attention_gives_the_float64_formula_on_any_cpu(monkeypatch, has_avx512):
    monkeypatch.setattr(cpu_kernels, "HAS_AVX512", has_avx512)
    torch.manual_seed(0)
    query, (key, value), bias = torch.randn(2, 5, 3, 8), torch.randn(2, 2, 7, 3, 8), torch.randn(7)
    scores = torch.einsum("uqhs,ukhs->uhqk", query.double(), key.double()) / 8**0.5 + bias
    wanted = torch.einsum("uhqk,ukhs->uqhs", scores.softmax(dim=3), value.double()).flatten(2)
    torch.testing.assert_close(cpu_kernels.attend(query, key, value, bias, False), wanted.float())
