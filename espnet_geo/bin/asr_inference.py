"""Our decoder under the flags of `espnet2.bin.asr_inference`, plus `--two_pass`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.backbones.espnet.files import CONFIG, espnet_files, read_config
from espnet_geo.bin import flags
from espnet_geo.bin.console import console
from espnet_geo.corpus.findings import Findings
from espnet_geo.corpus.recordings import check_recordings
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError
from espnet_geo.files import read_mapping
from espnet_geo.formats import kaldi

if TYPE_CHECKING:
    from espnet_geo.bundle import Bundle
    from espnet_geo.decoding.directory import Speech

_INPUT_TYPES = {"speech": ("sound", "kaldi_ark", "npy"), "coords": ("text_float",)}

log = logging.getLogger("espnet_geo.bin.asr_inference")  # `python -m` names it __main__


def get_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", type=Path, help="a YAML file with any of the optional flags")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--data_path_and_name_and_type", action="append", required=True)
    parser.add_argument("--model", help="a bundle, in place of --asr_model_file")
    for name in ("asr_train_config", "asr_model_file", "key_file", "token_type", "bpemodel"):
        parser.add_argument(f"--{name}", type=flags.optional)
    levels = ("CRITICAL", "ERROR", "WARNING", "INFO", "DEBUG", "NOTSET")
    parser.add_argument("--log_level", type=str.upper, choices=levels, default="INFO")
    parser.add_argument("--ctc_window_margin", type=int, choices=[0], help="CTC scores are exact")
    flags.add_two_pass(parser)
    flags.add_device_flags(parser)
    flags.add_search_flags(parser)
    for name in ("seed", "num_workers"):  # ESPnet draws no random number when decoding
        parser.add_argument(f"--{name}", type=float, help="changes no result, here or in ESPnet")
    return parser


def _parse(cmd: Sequence[str]) -> argparse.Namespace:
    args, others = get_parser().parse_known_args(cmd)
    if args.config:
        settings = read_mapping(args.config).items()
        stored = [f"--{name}={value}" for name, value in settings if value is not None]
        args, others = get_parser().parse_known_args([*stored, *cmd])
    if others:
        _refuse_unless_default(others)
    if args.batch_size in (0, 1):  # asr.sh gives this by default, and batches change no result
        args.batch_size = None
    return args


def _refuse_unless_default(others: list[str]) -> None:
    """A stock flag that we lack is harmless only at its default, which asks for nothing."""
    from espnet2.bin.asr_inference import get_parser as stock_parser

    required = ["--output_dir", ".", "--data_path_and_name_and_type", "a,b,c"]
    parser = stock_parser()
    parser.allow_abbrev = False
    given, refused = parser.parse_known_args(required + others)
    defaults = vars(parser.parse_args(required))
    changed = (name for name, value in vars(given).items() if value != defaults[name])
    refused += [f"--{name} {getattr(given, name)}" for name in changed]
    if refused:
        raise InputError(f"not supported: {' '.join(refused)}; remove it, or use stock ESPnet")


def _inputs(triples: list[str]) -> tuple[Path, str, Path]:
    """The speech table, its type, and the places, which are by default beside it."""
    inputs = {}
    for triple in triples:
        path, name, kind = (["", ""] + [part.strip() for part in triple.rsplit(",", 2)])[-3:]
        if kind not in _INPUT_TYPES.get(name, ()) or name in inputs:
            supported = (f"FILE,{name},{'|'.join(kinds)}" for name, kinds in _INPUT_TYPES.items())
            raise InputError(
                f"not supported: --data_path_and_name_and_type {triple}; "
                f"give at most one each of {' and '.join(supported)}"
            )
        inputs[name] = Path(path), kind
    if "speech" not in inputs:
        raise InputError("--data_path_and_name_and_type names no speech")
    table, kind = inputs["speech"]
    return table, kind, inputs["coords"][0] if "coords" in inputs else table.with_name("utt2coords")


def _load(args: argparse.Namespace) -> "Bundle":
    from espnet_geo.backbones.loading import untrained
    from espnet_geo.bundle import Bundle
    from espnet_geo.hub import model_folder

    if bool(args.model) == bool(args.asr_model_file):
        raise InputError("give either --model or --asr_model_file")
    tokens = {"token_type": args.token_type, "bpemodel": args.bpemodel}
    overrides = {name: value for name, value in tokens.items() if value}
    if not args.model:
        weights = Path(args.asr_model_file)
        config = weights.with_name(CONFIG)
    elif overrides or args.asr_train_config:
        config, weights = espnet_files(model_folder(args.model))
    else:
        return Bundle.load(model_folder(args.model))
    config = Path(args.asr_train_config or config)
    backbone = untrained(read_config(config, overrides), config.parent)
    backbone.load_weights(weights, config)
    backbone.keeps_level = not args.model
    return Bundle.load(weights.parent, backbone)


def _speech(table: Path, kind: str, ids: list[str], bundle: "Bundle") -> "Speech":
    from espnet_geo.decoding.directory import speech_of

    if kind != "sound":
        from espnet2.train.dataset import DATA_TYPES

        arrays = DATA_TYPES[kind]["func"](str(table))
        return ((key, arrays[key]) for key in ids)
    recordings, problems = kaldi.read_recordings(table), Findings()
    utterances = [recordings[key] for key in ids]
    check_recordings(utterances, problems, allow_empty=True)
    problems.raise_if_any()
    return speech_of(utterances, bundle)


class _TimingLog:
    """The two lines an utterance from which asr.sh works out the real-time factor."""

    def __init__(self) -> None:
        self._lengths, self._last = dict[str, int](), datetime.now()

    def noting(self, speech: "Speech") -> "Speech":
        for key, samples in speech:
            self._lengths[key] = len(samples)
            yield key, samples

    def add(self, key: str, text: str) -> None:
        """An utterance starts when the one before it ends, so that their times add up."""
        started, self._last = self._last, datetime.now()
        length = self._lengths.pop(key)
        log.info(
            f"{started} (asr_inference) INFO: speech length: {length}\n"
            f"{self._last} (asr_inference) INFO: best hypo: {text}"
        )


def _decode(args: argparse.Namespace) -> None:
    table, kind, utt2coords = _inputs(args.data_path_and_name_and_type)
    listed = kaldi.Table(table)
    ids = list(kaldi.Table(Path(args.key_file)) if args.key_file else listed)
    if absent := [key for key in ids if key not in listed]:
        raise InputError(f"{args.key_file}: {absent[0]} is not in {table}")

    from espnet_geo.decoding.directory import decode_to_folder
    from espnet_geo.decoding.recognizer import Recognizer
    from espnet_geo.language_models.loading import given_language_models
    from espnet_geo.nn.device import device_for

    bundle = _load(args)
    bundle.fuse(given_language_models(bundle.backbone, **flags.lm_files(args)))
    bundle.to(device_for(args.ngpu), args.dtype)
    recognizer = Recognizer(bundle, **flags.given(args, SearchOptions))
    places, timing = None if args.two_pass else utt2coords, _TimingLog()
    speech = timing.noting(_speech(table, kind, ids, bundle))
    decode_to_folder(recognizer, speech, ids, places, args.output_dir, seen=timing.add)


def main(cmd: Sequence[str] | None = None) -> None:
    with console() as handler:
        args = _parse(sys.argv[1:] if cmd is None else cmd)
        handler.setLevel(args.log_level)
        _decode(args)


if __name__ == "__main__":
    main()
