import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub.utils import filter_repo_objects

import espnet_geo
from espnet_geo.bundle import Bundle, save_part
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError
from espnet_geo.geo.bounds import Bounds
from espnet_geo.nn.weights import write_weights
from tests.helpers import FLANDERS, geo, noise, random_adapters, random_bundle


@pytest.mark.slow
def test_a_new_process_gets_the_same_scores(bundle, bundle_dir, tmp_path):
    np.save(tmp_path / "audio.npy", noise(1))
    script = (
        "import sys, numpy, espnet_geo\n"
        "print(espnet_geo.load(sys.argv[1], nbest=3).transcribe(numpy.load(sys.argv[2]), 16000))"
    )
    command = [sys.executable, "-c", script, bundle_dir, tmp_path / "audio.npy"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == str(Recognizer(bundle, nbest=3).transcribe(noise(1), 16000))
    assert printed.stderr == ""


def test_adapters_of_another_backbone_are_refused_naming_both(bundle, bundle_dir):
    other = random_bundle(seed=1)
    save_part(
        bundle_dir / "adapters.safetensors",
        "adapters",
        other.adapters,
        other.backbone.fingerprint,
        FLANDERS,
    )
    with pytest.raises(
        InputError, match=f"{other.backbone.fingerprint}.*{bundle.backbone.fingerprint}"
    ):
        Bundle.load(bundle_dir)


def test_a_head_of_another_map_is_refused_naming_both(bundle, bundle_dir):
    save_part(
        bundle_dir / "head.safetensors",
        "head",
        bundle.heads["crh"],
        bundle.backbone.fingerprint,
        Bounds(52.5, 5, 1, 1),
    )
    with pytest.raises(InputError, match=r"head\.safetensors.*latitude 52\.5.*latitude 51\.0"):
        Bundle.load(bundle_dir)


def test_a_file_with_no_matching_key_is_refused_naming_both(bundle_dir):
    write_weights(bundle_dir / "adapters.safetensors", {"junk": torch.zeros(1)})
    with pytest.raises(InputError, match=r"adapters\.safetensors: holds neither .* for .*model"):
        Bundle.load(bundle_dir)


@pytest.mark.parametrize("name", ["adapters.safetensors", "head.safetensors", "bundle.json"])
def test_a_bundle_with_a_file_missing_never_passes_for_a_plain_model(bundle_dir, name):
    (bundle_dir / name).unlink()
    with pytest.raises(InputError, match=name):
        Bundle.load(bundle_dir)


def test_a_newer_format_is_refused(bundle_dir):
    index = json.loads((bundle_dir / "bundle.json").read_text())
    (bundle_dir / "bundle.json").write_text(json.dumps(index | {"format": 3}))
    (bundle_dir / "config.yaml").unlink()
    with pytest.raises(InputError, match="has format 3"):
        Bundle.load(bundle_dir)


def test_a_moved_bundle_works_with_exp_and_data_deleted(work, tmp_path):
    model = work / "exp/demo/model"
    expected = Recognizer(Bundle.load(model)).transcribe(noise(2), 16000)
    moved = shutil.move(model, tmp_path / "my model")
    shutil.rmtree(work / "exp")
    shutil.rmtree(work / "data")
    assert Recognizer(Bundle.load(moved)).transcribe(noise(2), 16000) == expected
    assert not any(work.name.encode() in path.read_bytes() for path in moved.iterdir())


@pytest.mark.parametrize("name", ["adapters", "early_head", "model"])
def test_a_flipped_bit_is_refused(bundle_dir, name):
    content = bytearray((path := bundle_dir / f"{name}.safetensors").read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        Bundle.load(bundle_dir)


def test_a_bundle_loads_by_a_hugging_face_name_with_its_card(
    bundle, bundle_dir, tmp_path, monkeypatch
):
    def download(name, allow_patterns):
        assert name == "owner/flemish"
        for file in filter_repo_objects(os.listdir(bundle_dir), allow_patterns=allow_patterns):
            shutil.copy(bundle_dir / file, tmp_path)
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert espnet_geo.load("owner/flemish").bundle.fingerprint == bundle.fingerprint
    card = huggingface_hub.ModelCard.load(bundle_dir / "README.md")
    assert (card.data.library_name, "gloria of rank 4" in card.text) == ("espnet_geo", True)


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def other_adapters(folder):
    other = Bundle.load(folder)
    other.adapters = random_adapters(other.backbone, "lora")
    other.save(folder.with_name("other"))
    shutil.copy(folder.with_name("other") / "adapters.safetensors", folder)


def as_released(folder):
    index = json.loads((folder / "bundle.json").read_text())
    del index["digests"]
    (folder / "bundle.json").write_text(json.dumps(index))
    return folder


EDITS = {
    "adapters.safetensors": lambda f: shutil.copy(
        f / "head.safetensors", f / "adapters.safetensors"
    ),
    "head.safetensors": lambda f: shutil.copy(
        f / "early_head.safetensors", as_released(f) / "head.safetensors"
    ),
    "adapters.safetensors: is not as": other_adapters,
    "adapters.safetensors: is not of": lambda f: replace_in(
        as_released(f) / "bundle.json", '"adapters", ', ""
    ),
    "config.yaml": lambda f: replace_in(f / "config.yaml", "hop_length: 160", "hop_length: 128"),
    "config.yaml: is not": lambda f: replace_in(f / "config.yaml", "- w1\n- w2", "- w2\n- w1"),
    "bundle.json": lambda f: replace_in(
        f / "bundle.json", '"search": {}', '"search": {"penalty": 9}'
    ),
}


@pytest.mark.parametrize("message", EDITS)
def test_a_mixed_or_edited_bundle_is_refused_by_its_file(bundle_dir, message):
    EDITS[message](bundle_dir)
    with pytest.raises(InputError, match=message):
        Bundle.load(bundle_dir)


@pytest.mark.parametrize("name", ["generation_config.json", "processor_config.json"])
def test_an_edited_or_missing_file_of_whisper_is_refused(toy, tmp_path, name):
    Bundle.load(toy).save(tmp_path)
    Bundle.load(tmp_path)
    stored = json.loads((tmp_path / name).read_text())
    (tmp_path / name).write_text(json.dumps(stored | {"suppress_tokens": [5], "hop_length": 80}))
    with pytest.raises(InputError, match=name):
        Bundle.load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InputError):
        Bundle.load(tmp_path)


def test_other_line_ends_and_another_card_change_nothing(bundle, bundle_dir):
    for name in ("config.yaml", "bundle.json"):
        (bundle_dir / name).write_text((bundle_dir / name).read_text(), newline="\r\n")
    (bundle_dir / "README.md").write_text("mine")
    assert Bundle.load(bundle_dir).fingerprint == bundle.fingerprint


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_a_narrowed_bundle_saves_one_that_loads(bundle_dir, tmp_path, dtype):
    recognizer = espnet_geo.load(bundle_dir, dtype=dtype)
    recognizer.bundle.save(tmp_path / "again")
    again = espnet_geo.load(tmp_path / "again", dtype=dtype)
    assert again.transcribe(noise(1), 16000) == recognizer.transcribe(noise(1), 16000)


def test_export_folds_lora_in(bundle, tmp_path):
    adapted = Bundle(bundle.backbone, random_adapters(bundle.backbone, "lora"))
    adapted.save(tmp_path / "model")
    geo("export", "--model", tmp_path / "model", "--output_dir", tmp_path / "plain")
    results = (
        espnet_geo.load(tmp_path / own).transcribe(noise(1), 16000) for own in ("model", "plain")
    )
    expected, folded = (result.hypotheses[0] for result in results)
    bare = Recognizer(Bundle(bundle.backbone)).transcribe(noise(1), 16000).hypotheses[0]
    assert folded.score == pytest.approx(expected.score, abs=1e-3) != bare.score
