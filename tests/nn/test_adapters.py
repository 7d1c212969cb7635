import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.utils.checkpoint import checkpoint

from espnet_geo.backbones.espnet.backbone import EspnetBackbone
from espnet_geo.errors import InputError
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.targets import find_targets
from tests.helpers import TARGETS, random_adapters, random_backbone

LAYER = "encoder.encoders.0.feed_forward.w_1"
COORDS = torch.tensor([[-1.0, 0.5], [0.3, -0.8], [1.2, 1.0]])


def float64(module):
    return {key: value.double().numpy() for key, value in module.state_dict().items()}


def papers_gate(factors):
    p = float64(factors)
    hidden = COORDS.double().numpy() @ p["gate_in.weight"].T + p["gate_in.bias"]
    return special.softplus(
        hidden * special.ndtr(hidden) @ p["gate_out.weight"].T + p["gate_out.bias"]
    )


@pytest.mark.parametrize("rule", ["lora", "gloria"])
def test_a_layer_follows_the_formula_with_a_gate_for_each_utterance(rule):
    backbone = random_backbone()
    adapters = random_adapters(backbone, rule)
    factors, base = dict(adapters.factors())[LAYER], float64(backbone.model.get_submodule(LAYER))
    gates = papers_gate(factors) if rule == "gloria" else np.ones((3, 4))
    x, p = torch.randn(3, 3, 16), float64(factors)
    expected = [
        frames @ (base["weight"] + p["up"] @ np.diag(gate) @ p["down"]).T + base["bias"]
        for frames, gate in zip(x.double().numpy(), gates, strict=True)
    ]
    layer = adapters.bind(backbone.model, adapters.gates(COORDS)).get_submodule(LAYER)
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-5)


def test_the_regularisers_follow_the_formula():
    adapters = random_adapters(random_backbone())
    orthogonality, entropy = [], []
    for _, factors in adapters.factors():
        a, b = (float64(factors)[name] for name in ("down", "up"))
        orthogonality.append(
            sum(np.linalg.norm(gram - np.eye(4)) ** 2 for gram in (a @ a.T, b.T @ b))
        )
        entropy.append(stats.entropy(papers_gate(factors), axis=1).mean() / np.log(4))
    penalties = adapters.penalties(adapters.gates(COORDS))
    assert penalties["orthogonality"].item() == pytest.approx(np.mean(orthogonality), rel=1e-5)
    assert penalties["entropy"].item() == pytest.approx(np.mean(entropy), rel=1e-5)


def test_a_fresh_gate_is_flat_but_can_come_to_depend_on_the_place():
    adapters = random_backbone().new_adapters(AdapterSettings("gloria", 4, [LAYER]))
    [gate] = adapters.gates(COORDS)
    np.testing.assert_allclose(gate.detach(), np.log(2), rtol=1e-6)
    (gate[0] - gate[1]).sum().backward()
    torch.optim.SGD(adapters.parameters(), 1.0).step()
    [gate] = adapters.gates(COORDS)
    assert (gate[0] < gate[1]).all()


def test_two_checkpointed_forwards_before_one_backward_keep_their_own_gates():
    backbone = random_backbone()
    adapters, x = random_adapters(backbone, targets=[LAYER]), torch.randn(1, 5, 16)

    def layer_at(row):
        return adapters.bind(backbone.model, adapters.gates(COORDS[row, None])).get_submodule(LAYER)

    def gradients(loss):
        return torch.autograd.grad(loss, list(adapters.parameters()))

    together = gradients(
        sum(checkpoint(layer_at(row), x, use_reentrant=False).sum() for row in (0, 1))
    )
    apart = [gradients(layer_at(row)(x).sum()) for row in (0, 1)]
    torch.testing.assert_close(together, tuple(map(torch.add, *apart)))


def test_the_default_targets_are_encoder_feed_forward_and_cross_attention():
    expected = {
        f"encoder.encoders.{block}.feed_forward{macaron}.w_{n}"
        for block in "01"
        for macaron in ("", "_macaron")
        for n in "12"
    } | {
        f"decoder.decoders.{block}.src_attn.linear_{n}"
        for block in "01"
        for n in ("q", "k", "v", "out")
    }
    assert (
        set(find_targets(random_backbone().model, EspnetBackbone.layer_names, TARGETS)) == expected
    )


def test_a_misspelt_target_beside_a_right_one_is_refused_with_what_exists():
    with pytest.raises(
        InputError, match=r"'typo' matches no layer.*encoders\.\*\.feed_forward\.w_1"
    ):
        find_targets(random_backbone().model, EspnetBackbone.layer_names, ["w_1", "typo"])
