"""Weights on disk. Loading is strict, and never runs code from the file."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from espnet_geo.errors import InputError, first_line
from espnet_geo.files import read_state, replacing, short_digest, write_json

State = Mapping[str, Tensor]
# Writing that much takes longer than a tick of the clock that dates files.
LEAST_REMEMBERED_BYTES = 100_000_000


def read_weights(path: Path, mapped: bool = True) -> tuple[State, dict[str, Any]]:
    """The tensors, and the facts that `write_weights` stored with them.

    With `mapped`, safetensors take no memory until they are read.
    """
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                facts = json.loads((file.metadata() or {}).get("espnet_geo", "{}"))
            return safetensors.torch.load_file(path, backend="mmap" if mapped else "pread"), facts
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        reason = "it holds more than tensors" if "weights_only" in str(error) else first_line(error)
        raise InputError(f"{path}: cannot be read as weights: {reason}") from error
    if not (isinstance(state, dict) and all(map(torch.is_tensor, state.values()))):
        raise InputError(f"{path}: is not a model's state; give a file such as valid.acc.ave.pth")
    return state, {}


class StreamedState(State):
    """Tensors of safetensors files. Each is read when it is asked for, and is not kept."""

    def __init__(self, paths: Sequence[Path], prefix: str, keys: Collection[str]) -> None:
        """`keys` are those to offer, less the `prefix` that the files may give them."""
        self._stats = [path.stat() for path in paths]
        files = (safetensors.safe_open(path, "pt", backend="pread") for path in paths)
        found = {key.removeprefix(prefix): (own, key) for own in files for key in own.keys()}  # noqa: SIM118
        self._sources = {key: found[key] for key in keys}

    def __getitem__(self, key: str) -> Tensor:
        file, stored_key = self._sources[key]
        tensor: Tensor = file.get_tensor(stored_key)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def fingerprint(self) -> str:
        """That of large files is kept in the user's cache until they change."""
        if sum(own.st_size for own in self._stats) < LEAST_REMEMBERED_BYTES:
            return fingerprint(self)
        stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in self._stats]
        name = short_digest(repr((stamps, sorted(self))), 32)
        path = user_cache_path("espnet_geo") / "fingerprints" / f"{name}.json"
        if not (known := read_state(path)):
            known = {"fingerprint": fingerprint(self)}
            with suppress(OSError):  # a cluster's home may be read-only
                write_json(path, known)
        return str(known["fingerprint"])


def _as_stored(tensor: Tensor) -> Tensor:
    """A model that was narrowed for inference, or in its file, is widened to float32."""
    is_narrow = tensor.dtype in (torch.bfloat16, torch.float16)
    return (tensor.float() if is_narrow else tensor).cpu().contiguous()


def write_weights(path: Path, state: State, facts: Mapping[str, Any] = {}) -> None:
    state = {key: _as_stored(tensor) for key, tensor in state.items()}
    with replacing(path) as scratch:
        if path.suffix == ".safetensors":
            # One entry only: their order in the file is not fixed. transformers asks for `format`.
            metadata = {"espnet_geo": json.dumps(facts)} if facts else {"format": "pt"}
            # save_file would make the file unreadable to the user's group.
            scratch.write_bytes(safetensors.torch.save(state, metadata))
        else:
            torch.save(state, scratch)


def load_strictly(
    module: nn.Module, state: State, path: Path, expected: object, assign: bool = False
) -> None:
    try:
        missing, unexpected = module.load_state_dict(state, strict=False, assign=assign)
    except RuntimeError as error:
        mismatch = str(error).splitlines()[1].strip()
        raise InputError(f"{path}: does not fit {expected}: {mismatch}") from error
    wrong = {"lacks": missing, "has no use for": unexpected}.items()
    faults = [f"{verb} {len(keys)} tensors, such as {keys[0]}" for verb, keys in wrong if keys]
    if faults:
        raise InputError(f"{path}: does not fit {expected}, which {' and '.join(faults)}")


def fingerprint(state: State) -> str:
    digest = hashlib.sha256()
    for key in sorted(state):
        digest.update(key.encode())
        digest.update(_as_stored(state[key]).flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
