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

from espnet_geo.backbones.loading import family_of
from espnet_geo.bundle_files import bundle_files
from espnet_geo.errors import InputError, first_line, refused_as
from espnet_geo.files import digest, refuse_large

MAX_UNPACKED_BYTES = 50_000_000_000
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SMALL_FILES = ["*.json", "*.yaml", "*.txt", "*.model", "*.npz"]

log = logging.getLogger(__name__)


def model_folder(source: str | Path) -> Path:
    path = Path(source)
    if path.is_dir():
        return path.resolve()
    if path.is_file():
        return _unpacked(path)
    # exp/typo is a slip, and no reason to go to the network.
    if _HUB_NAME.fullmatch(str(source)) and path.parent.name != "exp" and path.suffix != ".zip":
        return cached_folder(str(source)) or _download(str(source))
    raise InputError(f"{source}: no such folder or archive")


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

    for index in ("config.json", "meta.yaml", "config.yaml", "train.yaml"):
        if isinstance(cached := try_to_load_from_cache(name, index), str):
            with suppress(InputError):
                _refuse_incomplete(Path(cached).parent)
                return Path(cached).parent
    return None


def _refuse_incomplete(folder: Path) -> None:
    for path in (*family_of(folder).files(folder), *bundle_files(folder)):
        if not path.is_file():
            raise InputError(f"{folder}: lacks {path.name}")


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        return Path(snapshot_download(name, allow_patterns=patterns))

    log.info(f"Downloading {name} from Hugging Face.")
    advice = f"With a network, run `hf download {name} --local_dir DIR`, and give that folder"
    fault = f"{name}: is no folder, and Hugging Face does not give it. {advice}. The cause"
    with refused_as(fault):
        folder = fetch(_SMALL_FILES)  # which show its family before gigabytes are fetched
        family_of(folder).download_weights(folder, fetch)
        if parts := bundle_files(folder):
            fetch([path.name for path in parts])
    _refuse_incomplete(folder)  # with no network, it is the partial copy
    return folder
