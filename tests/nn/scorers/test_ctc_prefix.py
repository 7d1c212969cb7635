from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest
import torch

from espnet_geo.nn.scorers.ctc_prefix import CpuCtcPrefixScorer, CtcPrefixScorer

EOS = 3


def labellings(logits):
    """The probability of each label sequence, summed over every path in float64."""
    probabilities, totals = logits.double().softmax(dim=1).numpy(), Counter()
    for path in product(range(logits.size(1)), repeat=len(logits)):
        labels = tuple(token for token, _ in groupby(path) if token)
        totals[labels] += probabilities[range(len(path)), path].prod()
    return totals


@pytest.mark.parametrize("sharpness", [1, 40])
@pytest.mark.parametrize("tokens", [[1, 2, EOS], [0, 1, 2, EOS]])
def test_scores_equal_the_sum_over_all_paths(sharpness, tokens):
    torch.manual_seed(0)
    logits, lengths = sharpness * torch.randn(2, 6, 4), [6, 4]
    exact = [labellings(row[:length]) for row, length in zip(logits, lengths, strict=True)]
    scorer = CtcPrefixScorer(logits, torch.tensor(lengths), EOS, blank=0)
    prefix, so_far = (), torch.zeros(2, 1, 1)
    for token in (1, 1, 2, 1):
        scores = so_far + scorer.score(torch.tensor(tokens).expand(2, 1, -1))
        for totals, row in zip(exact, scores[:, 0], strict=True):
            mass = [
                totals[prefix]
                if c == EOS
                else sum(p for y, p in totals.items() if y[: len(prefix) + 1] == (*prefix, c))
                for c in tokens
            ]
            np.testing.assert_allclose(
                row, torch.tensor(mass, dtype=torch.float64).log(), atol=1e-3
            )
        index = tokens.index(token)
        scorer.follow(*(torch.full((2, 1), value) for value in (0, index, token)))
        prefix, so_far = (*prefix, token), scores[..., index, None]


@pytest.mark.parametrize("frames", [15, 16, 17, 200])
@pytest.mark.parametrize("kind", [CtcPrefixScorer, CpuCtcPrefixScorer])
def test_a_whole_hypothesis_scores_as_in_torchs_ctc_loss(frames, kind):
    torch.manual_seed(frames)
    logits, lengths = 3 * torch.randn(2, frames, 30), torch.tensor([frames, frames - 5])
    labels = torch.randint(EOS + 1, 30, (2, frames // 3))
    scorer, total, first = kind(logits, lengths, EOS, 0), 0, torch.zeros(2, 1).long()
    for tokens in torch.nn.functional.pad(labels, (0, 1), value=EOS).t():
        total += scorer.score(tokens[:, None, None]).flatten()
        scorer.follow(first, first, tokens[:, None])
    log_probs, sizes = logits.double().log_softmax(2).transpose(0, 1), [frames // 3] * 2
    losses = torch.nn.functional.ctc_loss(log_probs, labels, lengths.tolist(), sizes, 0, "none")
    np.testing.assert_allclose(total, -losses, rtol=1e-5)
