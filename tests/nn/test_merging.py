import pytest
import torch

from espnet_geo.backbones.loading import load_backbone
from espnet_geo.backbones.whisper import model
from espnet_geo.nn.merging import like_neighbours
from tests.helpers import noise


@pytest.mark.parametrize("seed", range(5))
def test_runs_of_like_frames_are_found(seed):
    torch.manual_seed(seed)
    runs = torch.arange(30).repeat_interleave(torch.randint(1, 6, (30,)))
    frames = torch.randn(30, 16)[runs] + 0.01 * torch.randn(len(runs), 16)
    assert like_neighbours(frames, 30).equal(runs)


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_frames_that_cannot_be_told_apart_still_give_that_many_runs(value):
    assert like_neighbours(torch.full((20, 4), value), 7).unique_consecutive().tolist() == [
        *range(7)
    ]


@torch.inference_mode()
def test_merging_equal_frames_changes_nothing(toy, monkeypatch):
    """With no positions, the frames of the padding are equal."""
    backbone = load_backbone(toy)
    backbone.model.encoder.embed_positions.weight.zero_()
    monkeypatch.setattr(model, "MERGED_AFTER", 1)
    features, encoder, frames = backbone.features(noise(1)), backbone.model.encoder, []
    encoder.layers[1].register_forward_hook(lambda _, __, output: frames.append(output.size(1)))
    merged = encoder.merged(backbone._log_mel.padded(features))
    [whole] = backbone.encode(backbone.model, [features])
    torch.testing.assert_close(merged, whole, atol=1e-4, rtol=1e-4)
    assert frames == [140, 200]


@torch.inference_mode()
def test_the_decoder_reads_a_merged_frame_once_with_the_same_scores_and_attention(toy, monkeypatch):
    torch.manual_seed(0)
    backbone, results = load_backbone(toy, {"language": "nl"}), []
    groups = [torch.randint(count, (200,)).sort().values for count in (60, 120)]
    encoded = torch.stack([torch.randn(120, 16)[own] for own in groups])
    for merges in (False, True):
        monkeypatch.setattr(type(backbone), "merges_frames", merges)
        decoder = backbone.decoder(backbone.model, encoded, torch.tensor([200, 200]))
        trace = decoder.start_trace([(1, 0)])
        results.append((decoder.step(torch.tensor([[5], [6]])), trace.of(1, [])[1]))
    assert decoder._memory_mask.size(3) == len(groups[1].unique())
    torch.testing.assert_close(*results, atol=1e-4, rtol=0.01)
