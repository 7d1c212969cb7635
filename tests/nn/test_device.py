import subprocess
import sys

import pytest
import torch

import espnet_geo
from espnet_geo.errors import InputError
from espnet_geo.nn import device
from espnet_geo.nn.cpu_features import cpu_has, multiplies
from espnet_geo.workflow import Job, map_shards
from tests.helpers import ROOT, noise, random_backbone


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
def test_a_gpu_that_torch_counts_but_cannot_use_is_refused_naming_the_build(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"cannot use this GPU.*cu126"):
        device.device_for(1)


@pytest.mark.parametrize(("ngpu", "sizes"), [(0, [2, 2, 2, 2]), (1, [8])])
def test_one_gpu_serves_one_shard_at_a_time(tmp_path, ngpu, sizes):
    job, seen = Job(ngpu=ngpu, nj=4, step="s", folder=tmp_path), []
    job.logs.mkdir(parents=True)
    map_shards(job, "sizes", lambda _, shard: seen.append(len(shard)) or shard, range(8))
    assert seen == sizes


def test_position_tables_follow_the_weights_in_training():
    backbone = random_backbone()
    features = backbone.features(noise(1)).double()[None]
    tables = [module for module in backbone.model.double().modules() if hasattr(module, "pe")]
    text = torch.tensor([[3]]), torch.tensor([1])
    backbone.loss(backbone.model, features, torch.tensor([features.size(1)]), *text)
    assert [module.pe.dtype for module in tables] == [torch.float64] * 2


@pytest.mark.parametrize(
    ("width", "has_avx2", "precision"),
    [(256, True, "int8"), (256, False, "float32"), (64, True, "float32")],
)
def test_auto_narrows_only_where_that_is_faster(monkeypatch, width, has_avx2, precision):
    if has_avx2 and not cpu_has("avx2"):
        pytest.skip("this CPU has no AVX2")
    monkeypatch.setattr(device, "has_int8", lambda: has_avx2)
    assert random_backbone(output_size=width).to("cpu", "auto").precision == precision


@pytest.mark.parametrize(
    "product",
    [
        lambda x, weight: torch.ops.mkldnn.dropped(x, weight),
        lambda x, weight: torch.ops.aten.mm(x, weight, "an argument too many"),
        lambda x, weight: x @ weight,
    ],
)
def test_an_operator_that_is_gone_or_has_changed_is_not_relied_on(product):
    assert multiplies(torch.nn.functional.linear)
    assert not multiplies(product)


@pytest.mark.slow
def test_without_any_private_operator_auto_gives_float32s_result(tmp_path):
    random_backbone(output_size=256).save(tmp_path)
    script = f"""
import torch
torch.ops.mkldnn = torch.ops.onednn = torch.ops.quantized = None
import espnet_geo
from tests.helpers import noise
recognizer = espnet_geo.load({str(tmp_path)!r}, dtype="auto")
print(recognizer.settings["precision"], recognizer.transcribe(noise(9), 16000).text)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    wanted = espnet_geo.load(tmp_path).transcribe(noise(9), 16000).text
    assert printed.splitlines()[-1] == f"float32 {wanted}"
