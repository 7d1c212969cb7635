"""Merging like neighbouring frames, so that an encoder's later blocks have fewer to work on."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence


def group_means(frames: Tensor, groups: Tensor) -> Tensor:
    """(groups, width), from (frames, width) and each frame's group."""
    sizes = groups.bincount()
    sums = frames.new_zeros(len(sizes), frames.size(1), dtype=torch.float32)
    return sums.index_add_(0, groups, frames.float()).div_(sizes[:, None])


def like_neighbours(features: Tensor, count: int) -> Tensor:
    """Each frame's group, of `count` runs of frames. By Ward's criterion, many pairs a round."""
    groups = torch.arange(len(features), device=features.device)
    while (excess := int(groups[-1]) + 1 - count) > 0:
        means, sizes = group_means(features, groups), groups.bincount()
        costs = means.diff(dim=0).square().sum(dim=1) / (1 / sizes[1:] + 1 / sizes[:-1])
        ranks = costs.argsort(stable=True).argsort().float()
        beside = pad(ranks, (1, 1), value=math.inf)
        # Two pairs that share a group cannot both be joined in one round.
        is_joined = (ranks < excess) & (ranks < beside[:-2]) & (ranks < beside[2:])
        groups = pad((~is_joined).cumsum(dim=0), (1, 0))[groups]
    return groups


def without_repeats(encoded: Tensor) -> tuple[Tensor, Tensor]:
    """(utterances, frames, width) with each run of equal frames once, and each frame's run."""
    is_first = pad((encoded[:, 1:] != encoded[:, :-1]).any(dim=2), (1, 0), value=True)
    distinct = [frames[own] for frames, own in zip(encoded, is_first, strict=True)]
    return pad_sequence(distinct, batch_first=True), is_first.cumsum(dim=1) - 1


def group_sizes(groups: Tensor) -> Tensor:
    """(utterances, groups), from (utterances, frames)."""
    return pad_sequence([own.bincount() for own in groups], batch_first=True)
