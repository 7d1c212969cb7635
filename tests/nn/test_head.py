import numpy as np
import torch
from scipy.special import softmax

from espnet_geo.nn.head import CoordinateHead, HeadSettings
from espnet_geo.nn.weights import count_parameters


def test_the_head_follows_the_formula_and_ignores_padding():
    torch.manual_seed(0)
    head, frames, lengths = CoordinateHead(8, HeadSettings()), 3 * torch.randn(2, 9, 8), [9, 4]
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
    assert 145_000 < count_parameters(CoordinateHead(512, HeadSettings())) < 155_000
