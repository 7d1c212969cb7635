import numpy as np
import pytest
import torch

from espnet_geo.errors import InputError
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.places import Place
from espnet_geo.nn.adapters import AdapterSettings
from espnet_geo.nn.gate_spread import gate_spread
from espnet_geo.nn.rules import rule_named
from espnet_geo.nn.rules.gloria import Gloria
from espnet_geo.nn.warm_start import room_for, start_from
from tests.helpers import FLANDERS, random_adapters, random_backbone

PLACES = [Place(50.9, 3.1), Place(51.2, 3.4), Place(51.6, 4.9)]


def updates(adapters, bounds):
    """(places, weights of the adapted layers), by the formula in float64."""
    gates = adapters.gates(torch.from_numpy(bounds.scale(PLACES)))
    by_path = {}
    for (path, factors), gate in zip(adapters.factors(), gates, strict=True):
        gate = torch.ones(len(PLACES), len(factors.down)) if gate is None else gate
        update = (factors.up.double() * gate[:, None]) @ factors.down.double()
        by_path[path] = adapters.scale * update.flatten(1).detach().numpy()
    return by_path


@pytest.mark.parametrize("new_rule", ["lora", "gloria", "radial"])
@pytest.mark.parametrize("old_rule", ["lora", "gloria", "radial"])
def test_new_adapters_start_with_the_update_of_the_old(old_rule, new_rule):
    backbone = random_backbone()
    old = random_adapters(backbone, old_rule, ["w_1"], alpha=8)
    options = {"gate_gain": 10} if new_rule == "gloria" else {}
    options |= rule_named(new_rule).options_for(dict.fromkeys(PLACES, ""), Bounds.around(PLACES))
    settings = AdapterSettings(new_rule, 6, ["src_attn"], options=options)
    new = backbone.new_adapters(room_for(old, settings))
    start_from(old, FLANDERS, new, PLACES)
    before, after = updates(old, FLANDERS), updates(new, Bounds.around(PLACES))
    assert before.keys() < after.keys()
    for path, update in after.items():
        expected = before.get(path, np.zeros_like(update))
        if new_rule != old_rule:
            expected = np.broadcast_to(expected.mean(axis=0), update.shape)
        np.testing.assert_allclose(update, expected, atol=1e-4)


def test_adapters_that_cannot_be_carried_on_are_refused():
    with pytest.raises(InputError, match="cannot go on from the backbone's gc_lora"):
        room_for(random_adapters(random_backbone(), "gc_lora"), AdapterSettings("lora", 4, ["w_1"]))


@pytest.mark.parametrize("zero_start", [False, True])
def test_gloria_starts_as_the_backbone_unless_it_follows_the_paper(zero_start):
    settings = AdapterSettings("gloria", 4, ["w_1"], options={"zero_start": zero_start})
    found = updates(random_backbone().new_adapters(settings), FLANDERS)
    assert all(update.any() != zero_start for update in found.values())


def test_the_gain_multiplies_the_gates_first_step_under_adam():
    def moved(gain):
        torch.manual_seed(0)
        layer, coords = Gloria(8, 8, 4, gate_gain=gain), torch.ones(1, 2)
        optimizer = torch.optim.Adam(layer.gate_out.parameters(), 1e-5)
        start = layer.gate(coords)
        start.sum().backward()
        optimizer.step()
        return (start - layer.gate(coords)).mean().item()

    assert moved(10) == pytest.approx(10 * moved(1), rel=0.02)


def test_the_spread_of_the_gates_is_that_of_the_updates_themselves():
    adapters = random_adapters(random_backbone())
    expected = [
        np.sqrt(np.square(update - update.mean(0)).sum(1).mean()) / np.linalg.norm(update.mean(0))
        for update in updates(adapters, FLANDERS).values()
    ]
    spread = gate_spread(adapters, torch.from_numpy(FLANDERS.scale(PLACES)))
    assert spread["update"] == pytest.approx(np.mean(expected), rel=1e-4)
    for _, factors in adapters.factors():
        torch.nn.init.zeros_(factors.gate_out.weight)
        torch.nn.init.zeros_(factors.gate_out.bias)
    flat = gate_spread(adapters, torch.from_numpy(FLANDERS.scale(PLACES)))
    assert flat == pytest.approx({"gates": 0, "update": 0, "components": 4})
