"""From what a user names, a folder, a packed archive or a Hugging Face name, to a folder."""

import logging
import re
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from espnet_geo.backbones.model_files import (
    SUPPORTED,
    WHISPER_CONFIG,
    WHISPER_WEIGHTS,
    bundle_files,
    is_whisper,
    model_files,
    shards_in,
)
from espnet_geo.errors import InputError, first_line
from espnet_geo.files import digest, read_json, refuse_large

MAX_UNPACKED_BYTES = 50_000_000_000
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SMALL_FILES = ["*.json", "*.yaml", "*.txt", "*.model", "*.npz"]
_ESPNET_WEIGHT_FILES = ["*.pth", "*model.safetensors"]
_PART_FILES = ["*head.safetensors", "adapters.*"]

log = logging.getLogger(__name__)


def model_folder(source: str | Path) -> Path:
    path = Path(source)
    if path.is_dir():
        return path.resolve()
    if path.is_file():
        return _unpacked(path)
    # exp/typo is a slip, and no reason to go to the network.
    if _HUB_NAME.fullmatch(str(source)) and not path.parent.exists() and path.suffix != ".zip":
        return cached_folder(str(source)) or _download(str(source))
    raise InputError(f"{source}: no such folder or archive")


def model_name(folder: Path) -> str:
    """A downloaded model's folder is named after its revision."""
    if folder.parent.name == "snapshots":
        return folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return folder.name


def _unpacked(archive: Path) -> Path:
    """Into the user's cache, once."""
    if (folder := user_cache_path("espnet_geo") / digest(archive) / archive.name).is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                refuse_large(archive, sum(member.size for member in tar), MAX_UNPACKED_BYTES)
                tar.extractall(scratch, filter="data")
        else:
            with zipfile.ZipFile(archive) as packed:
                size = sum(member.file_size for member in packed.infolist())
                refuse_large(archive, size, MAX_UNPACKED_BYTES)
                packed.extractall(scratch)
        if not any(scratch.rglob("*.yaml")) and not any(scratch.glob("*.json")):
            raise zipfile.BadZipFile("it holds no configuration")
        scratch.rename(folder)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise InputError(
            f"{archive}: is no packed model ({first_line(error)}); give one, or a model's folder"
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return folder


def cached_folder(name: str) -> Path | None:
    """A whole copy in Hugging Face's cache is used as it is, so that reruns see the same model."""
    from huggingface_hub import try_to_load_from_cache  # slow to import

    for index in (WHISPER_CONFIG, "meta.yaml", "config.yaml", "train.yaml"):
        if isinstance(cached := try_to_load_from_cache(name, index), str):
            with suppress(InputError):
                _refuse_incomplete(Path(cached).parent)
                return Path(cached).parent
    return None


def _refuse_incomplete(folder: Path) -> None:
    for path in (*model_files(folder), *bundle_files(folder)):
        if not path.is_file():
            raise InputError(f"{folder}: lacks {path.name}")


def _download(name: str) -> Path:
    log.info(f"Downloading {name} from Hugging Face.")
    try:
        _refuse_incomplete(folder := _fetch(name))  # with no network, it is the partial copy
    except InputError:
        raise
    except Exception as error:  # the errors of its HTTP client are no OSErrors
        raise InputError(
            f"{name}: is no folder, and Hugging Face does not give it ({first_line(error)}). "
            f"With a network, run `hf download {name} --local_dir DIR`, and give that folder"
        ) from error
    return folder


def _fetch(name: str) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
    if not is_whisper(folder):
        return Path(snapshot_download(name, allow_patterns=_ESPNET_WEIGHT_FILES + _PART_FILES))
    refuse_other_than_whisper(folder / WHISPER_CONFIG)  # before gigabytes are fetched
    # A repository often has the same weights in several forms, and one is enough.
    for form in map(folder.joinpath, WHISPER_WEIGHTS):
        weights = shards_in(form) if form.suffix == ".json" and form.exists() else [form.name]
        snapshot_download(name, allow_patterns=weights + _PART_FILES)
        if form.exists():
            break
    return folder


def refuse_other_than_whisper(config: Path) -> None:
    if (kind := read_json(config).get("model_type")) != "whisper":
        raise InputError(f"{config}: model_type is {kind!r}; {SUPPORTED}")
