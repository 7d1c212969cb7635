import numpy as np
import torch
from scipy.special import softmax
from torch import distributions

from espnet_geo.nn.heads import HEADS, HeadSettings
from espnet_geo.nn.heads.base import PooledStats
from espnet_geo.nn.heads.crh import Crh
from espnet_geo.nn.heads.distribution import DistributionHead
from espnet_geo.nn.weights import count_parameters


def test_the_head_follows_the_formula_and_ignores_padding():
    torch.manual_seed(0)
    head, frames, lengths = Crh(8, HeadSettings()), 3 * torch.randn(2, 9, 8), [9, 4]
    p = {key: value.double().numpy() for key, value in head.state_dict().items()}

    def linear(name, x):
        return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]

    for row, length, coords in zip(
        frames, lengths, head(frames, torch.tensor(lengths)), strict=True
    ):
        x = row[:length].double().numpy()
        weights = softmax(linear("scorer.2", np.tanh(linear("scorer.0", x))), axis=0)
        pooled = np.concatenate([weights[:, 0] @ x, weights[:, 1] @ x])
        expected = np.tanh(linear("regressor.2", np.maximum(0, linear("regressor.0", pooled))))
        np.testing.assert_allclose(coords.detach(), expected, atol=1e-6)


def test_at_the_papers_width_it_has_about_150k_parameters():
    assert 145_000 < count_parameters(Crh(512, HeadSettings())) < 155_000


def test_the_distribution_heads_loss_point_and_radius_follow_from_its_mixture():
    torch.manual_seed(0)
    head = DistributionHead(8, HEADS["distribution"].settings).eval().requires_grad_(False)
    head.half_span_km = torch.tensor([40.0, 110.0])
    evidence, target = (
        head.pool(torch.randn(1, 9, 8), torch.tensor([7])),
        torch.tensor([[0.3, -0.2]]),
    )
    log_weights, centres, spreads = head.mixture(evidence)
    parts = distributions.Independent(distributions.Normal(centres[0], spreads[0]), 1)
    mixture = distributions.MixtureSameFamily(
        distributions.Categorical(logits=log_weights[0]), parts
    )
    density = mixture.log_prob(target[0] * head.half_span_km)
    torch.testing.assert_close(head.loss(evidence, target), -density - np.log(2 * np.pi))
    torch.testing.assert_close(head.point(evidence)[0] * head.half_span_km, mixture.mean)
    torch.testing.assert_close(head.radius_km(evidence)[0], mixture.variance.sum().sqrt())


def test_a_calibrated_radius_holds_nine_in_ten_new_errors_at_any_duration():
    torch.manual_seed(0)
    head = DistributionHead(8, HEADS["distribution"].settings).eval().requires_grad_(False)

    def cases(frames):
        evidence = PooledStats(torch.randn(len(frames), 8, 16), torch.zeros(len(frames), 8), frames)
        spreads = head.radius_km(evidence)
        return evidence, spreads * frames**0.2 * torch.randn(len(frames), 2).norm(dim=1), spreads

    new = [cases(torch.full((5000,), frames)) for frames in (75, 1500)]
    head.calibrate(*cases(frames := torch.logspace(1.9, 3.2, 9000))[1:], frames)
    for evidence, errors, _ in new:
        assert 0.88 < (errors <= head.radius_km(evidence)).float().mean() < 0.92
