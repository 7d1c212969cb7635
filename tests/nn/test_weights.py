import os
import time

import torch

from espnet_geo.nn import weights


def test_a_remembered_fingerprint_is_dropped_once_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(weights, "LEAST_REMEMBERED_BYTES", 0)
    weights.write_weights(path := tmp_path / "model.safetensors", state := {"w": torch.ones(3)})

    def of_file():
        return weights.StreamedState([path], "", ["w"]).fingerprint

    assert of_file() == weights.fingerprint(state)
    with monkeypatch.context() as patch:
        patch.delattr(weights, "fingerprint")
        remembered = of_file()
    assert remembered == weights.fingerprint(state)

    before = path.stat()
    time.sleep(0.02)
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert of_file() == weights.fingerprint({"w": torch.tensor([1.0, 1.0, 0.0])})
