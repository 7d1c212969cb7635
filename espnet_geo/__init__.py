"""Dialect speech recognition that needs no metadata."""

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_geo.errors import InputError, refuse_unknown

# torch takes seconds to import, and most commands do without it.
if TYPE_CHECKING:
    import numpy as np

    from espnet_geo.decoding.recognizer import Recognizer
    from espnet_geo.transcription.batch import Batch

# onnxruntime, which runs the VAD, would report each use to Microsoft. It reads this on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["InputError", "align", "fbank_pitch", "load", "locate", "transcribe"]
_Path = str | os.PathLike[str]
_Paths = _Path | Iterable[_Path]


def load(
    model: _Path,
    device: str = "cpu",
    dtype: str = "float32",
    head: str | None = None,
    language: str | None = None,
    decoder: str | None = None,
    *,
    lm_file: _Path | None = None,
    lm_train_config: _Path | None = None,
    ngram_file: _Path | None = None,
    **search: Any,
) -> "Recognizer":
    """Load a recogniser.

    `model` is a bundle or a backbone: a folder, a packed archive or a Hugging Face name. `dtype`
    is float32, bfloat16, int8, or auto for the fastest on this device. `head` names what
    predicts places. `language` and `decoder` are for the backbones that offer them. The three
    files are language models, as in ESPnet. `search` takes `beam_size` and the like.
    """
    from espnet_geo.backbones.loading import open_backbone
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.recognizer import Recognizer
    from espnet_geo.hub import model_folder
    from espnet_geo.language_models.loading import given_language_models

    given = {"language": language, "decoder": decoder}
    choices = {name: value for name, value in given.items() if value}
    bundle = Bundle.load(model_folder(os.fspath(model)), choices=choices, read=open_backbone)
    bundle.fuse(given_language_models(bundle.backbone, lm_file, lm_train_config, ngram_file))
    return Recognizer(bundle.to(device, dtype), head, **search)


def transcribe(
    audio: _Paths, model: "_Path | Recognizer", output_dir: _Path, **options: Any
) -> "Batch":
    """Transcribe whole recordings, given as files or folders, as `espnet-geo transcribe` does.

    `options` are that command's flags. A recording that fails is listed in the result's `failures`.
    """
    return _run_batch(audio, model, output_dir, options, "transcribe")


def align(audio: _Paths, model: "_Path | Recognizer", output_dir: _Path, **options: Any) -> "Batch":
    """Time the words of the transcripts that lie beside the audio, as `espnet-geo align` does."""
    return _run_batch(audio, model, output_dir, options, "align")


def locate(
    audio: _Paths, model: "_Path | Recognizer", output_dir: _Path, **options: Any
) -> "Batch":
    """Place the speakers of whole recordings, with no decoding, as `espnet-geo locate` does."""
    return _run_batch(audio, model, output_dir, options, "locate")


def _run_batch(
    audio: _Paths,
    model: "_Path | Recognizer",
    output_dir: _Path,
    options: dict[str, Any],
    task: str,
) -> "Batch":
    from espnet_geo.decoding.options import LM_FILES, SearchOptions
    from espnet_geo.decoding.recognizer import Recognizer
    from espnet_geo.nn.device import device_for
    from espnet_geo.transcription.batch import run_batch
    from espnet_geo.transcription.options import TranscribeOptions

    own = [option.name for option in fields(TranscribeOptions)]
    searching = [option.name for option in fields(SearchOptions)]
    loading = ["device", "ngpu", "dtype", "language", "decoder", *LM_FILES]
    refuse_unknown("option", options, [*own, *loading, "head", *searching])
    for_model = {name: value for name, value in options.items() if name not in own}

    def loaded() -> Recognizer:
        if isinstance(model, str | os.PathLike):
            if "ngpu" in for_model:
                for_model["device"] = device_for(for_model.pop("ngpu"))
            return load(model, **{"dtype": "auto"} | for_model)
        if given := for_model.keys() & loading:
            raise InputError(f"{min(given)} is chosen when a model is loaded; give it to `load`")
        return model.with_options(**for_model)

    sources = [*map(Path, [audio] if isinstance(audio, str | os.PathLike) else audio)]
    chosen = TranscribeOptions(**{name: options[name] for name in options.keys() & own})
    return run_batch(sources, loaded, Path(output_dir), chosen, task)


def fbank_pitch(waveform: "np.ndarray") -> "np.ndarray":
    """Kaldi's 80 fbank and 3 pitch features: 16 kHz floats in [-1, 1] to (frames, 83)."""
    from espnet_geo.audio.fbank_pitch import extract

    return extract(waveform)
