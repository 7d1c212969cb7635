import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.geo.places import Place, distances_km, from_unit_vectors, unwrap
from espnet_geo.nn.heads.base import PooledStats, merge, stacked
from espnet_geo.nn.heads.ridge import means_and_deviations, pool_blocks
from espnet_geo.recipe.stages.locator import choose_head
from espnet_geo.scoring.places import HeldOut, best_centre
from espnet_geo.training.ridge import HeardSpeaker, _held_out, fit_ridge
from tests.helpers import noise, random_backbone

MIXING = np.random.default_rng(0).normal(size=(2, 24))


def speakers_at(offsets, rng, middle=(51, 4), strength=1.0, scale=1, shift=0):
    """The second of two blocks tells of the place. Offsets are in [-1, 1]."""
    speakers = []
    for number, offset in enumerate(offsets):
        means = rng.normal(shift, 0.4, (2, 24)) + np.outer([0, strength], np.tanh(offset @ MIXING))
        moments = torch.tensor(np.concatenate([means, means**2 + 1])[None]).float()
        place = Place(middle[0] + scale * offset[0], float(unwrap(middle[1] + scale * offset[1])))
        stats = PooledStats(moments, torch.zeros(1, 4), torch.tensor([500.0]))
        speakers.append(HeardSpeaker(place, number, stats))
    return speakers


def results(head, speakers):
    read = [block - 1 for block in head.settings.blocks]
    stats = stacked([speaker.stats for speaker in speakers])
    stats = stats._replace(means=stats.means[:, read + [2 + block for block in read]])
    places = head.places(stats, None)
    errors = distances_km(places, [speaker.place for speaker in speakers])
    radii = np.maximum(head.radius_km(stats).numpy(), head.margins_km(places, stats))
    return errors, radii, head.strangeness(stats).numpy() > 1


def test_held_out_predictions_are_those_of_a_ridge_fitted_without_them():
    rng = np.random.default_rng(0)
    x, y, held = rng.normal(size=(20, 7)), rng.normal(size=(20, 3)), [2, 5, 11]
    inverse = torch.tensor(np.linalg.inv(x @ x.T + 0.3 * np.eye(20)))
    [ours] = _held_out(inverse, torch.tensor(y), [torch.tensor(held)])
    theirs = KernelRidge(alpha=0.3).fit(np.delete(x, held, 0), np.delete(y, held, 0))
    np.testing.assert_allclose(ours, theirs.predict(x[held]), atol=1e-9)


@pytest.mark.parametrize(("middle", "scale"), [((51, 4), 1), ((-17, 180), 2), ((0, -170), 70)])
def test_the_radius_holds_nine_in_ten_anywhere_on_the_globe(middle, scale):
    rng = np.random.default_rng(1)
    train, test = (
        speakers_at(rng.uniform(-1, 1, (n, 2)), rng, middle, scale=scale) for n in (150, 400)
    )
    head, _ = fit_ridge(train, [1, 2])
    errors, radii, is_strange = results(head, test)
    assert 2 in head.settings.blocks
    assert errors.mean() < 25 * scale  # the centre errs by about 75
    assert 0.85 <= np.mean(errors <= radii) <= 0.96
    assert is_strange.mean() < 0.05
    assert results(head, speakers_at(rng.uniform(-1, 1, (20, 2)), rng, shift=1))[2].all()


def test_a_wider_radius_at_the_edge_holds_most_speakers_from_beyond_it():
    rng = np.random.default_rng(2)
    head, _ = fit_ridge(speakers_at(rng.uniform(-1, 1, (150, 2)), rng), [1, 2])
    beyond = rng.uniform((-1, 1), (1, 1.5), (100, 2)) * rng.choice([-1, 1], (100, 1))
    speakers, shares = speakers_at(beyond, rng), []
    for edge_km in (head.edge_km, torch.zeros(())):
        head.edge_km = edge_km
        errors, radii, is_strange = results(head, speakers)
        shares.append(np.mean(is_strange | (errors <= radii)))
    assert shares[0] > max(0.6, shares[1] + 0.1)


def test_speech_that_is_nearly_unfamiliar_gets_a_wide_radius_even_in_the_middle():
    rng = np.random.default_rng(3)
    head, _ = fit_ridge(speakers_at(rng.uniform(-1, 1, (150, 2)), rng), [1, 2])
    speakers, radii = speakers_at(np.zeros((1, 2)), rng), []
    for _ in range(100):
        _, [radius], [is_strange] = results(head, speakers)
        if is_strange:
            break
        radii.append(radius)
        head.most_distance.log_scale = head.most_distance.log_scale - 0.02
    assert radii[0] < head.edge_km <= radii[-1] + 1e-3


def test_speech_that_says_nothing_of_the_place_gives_no_places():
    chosen = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        speakers = speakers_at(rng.uniform(-1, 1, (12 + 5 * seed, 2)), rng, strength=0)
        true, points = [speaker.place for speaker in speakers], fit_ridge(speakers, [1, 2])[1]
        errors = HeldOut.of(true, from_unit_vectors(points.numpy()), best_centre(true))
        chosen.append(choose_head({"ridge": errors}))
    assert sum(choice.best is not None for choice in chosen) <= 1
    assert "No head surely beats the centre" in chosen[0].reason


def test_a_neural_head_needs_enough_dev_places_and_must_beat_the_centre():
    def errors(km, count):
        return HeldOut([(50, n) for n in range(count)], km + np.arange(count) % 3, [62] * count)

    choice = choose_head(
        {"crh": errors(80, 12), "distribution": errors(10, 12), "ridge": errors(20, 99)}
    )
    assert (choice.best, choice.failed, choice.uncalibrated) == ("distribution", ["crh"], [])
    assert (
        "errs by 81 km on 12 held-out places, and always guessing the centre by 62" in choice.reason
    )
    choice = choose_head({"distribution": errors(10, 1), "ridge": errors(20, 99)})
    assert (choice.best, choice.uncalibrated) == ("ridge", ["distribution"])
    assert choose_head({"crh": errors(1, 1)}).failed == ["crh"]


def test_pooled_moments_are_those_of_all_the_frames_that_are_no_pause():
    torch.manual_seed(0)
    outputs, speech = torch.randn(2, 150, 8), np.random.default_rng(0).normal(size=150 * 512)
    speech[100 * 512 :] *= 1e-3
    parts = [
        pool_blocks(outputs[:, a:b], speech[512 * a : 512 * b], 16000)
        for a, b in ((0, 40), (40, 150))
    ]
    normed = torch.nn.functional.layer_norm(outputs[:, :100].double(), (8,))
    expected = torch.cat([normed.mean(dim=1), normed.std(dim=1, correction=0)], dim=1)
    torch.testing.assert_close(means_and_deviations(merge(parts))[0], expected.float())


@pytest.mark.parametrize("encoder", ["conformer", "transformer", "whisper"])
@torch.inference_mode()
def test_no_block_past_those_that_are_read_is_run(encoder, request):
    is_whisper = encoder == "whisper"
    backbone = (
        load_backbone(request.getfixturevalue("toy")) if is_whisper else random_backbone(0, encoder)
    )
    frames = backbone.subsample_all([backbone.features(noise(4, seed)) for seed in (0, 1)])
    [(both, _), _], blocks = (
        backbone.encode_blocks(frames, [1, 2]),
        backbone.model.get_submodule(backbone.blocks_path),
    )
    norm = backbone.model.encoder.layer_norm if is_whisper else backbone.model.encoder.after_norm
    torch.testing.assert_close(
        norm(both[1]), backbone.encode_unadapted(frames)[0], atol=1e-4, rtol=1e-4
    )
    assert not any(block._forward_hooks for block in blocks)
    blocks[1].register_forward_pre_hook(lambda *_: pytest.fail("block 2 ran"))
    [(first, _), _] = backbone.encode_blocks(frames, [1])
    torch.testing.assert_close(first[0], both[0])
