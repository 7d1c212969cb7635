"""Our decoder under the flags of `espnet2.bin.asr_inference`, plus `--two_pass`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from espnet_geo.backbones.espnet import Backbone
from espnet_geo.backbones.espnet_files import CONFIG, find_weights
from espnet_geo.bin.console import (
    SEARCH_FLAGS,
    add_decoding_switches,
    console,
    given_search_options,
)
from espnet_geo.bundle import Bundle
from espnet_geo.data import kaldi
from espnet_geo.data.utterance import check_audio
from espnet_geo.decoding.directory import Speech, decode_to_folder, speech_of
from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.errors import InputError, Problems
from espnet_geo.nn.device import device_for

_SUPPORTED = {
    *SEARCH_FLAGS,
    *("config", "log_level", "output_dir", "ngpu", "dtype", "two_pass", "model"),
    *("data_path_and_name_and_type", "key_file", "asr_train_config", "asr_model_file"),
    *("token_type", "bpemodel"),
    # These change no result in stock ESPnet either: it draws no random number when decoding, and
    # the weights apply to language models, which are refused.
    *("seed", "num_workers", "lm_weight", "ngram_weight"),
}


def get_parser() -> argparse.ArgumentParser:
    from espnet2.bin.asr_inference import get_parser as stock_parser

    parser: argparse.ArgumentParser = stock_parser()
    parser.description = __doc__
    parser.add_argument("--model", help="a bundle, in place of --asr_model_file")
    add_decoding_switches(parser)
    for action in parser._actions:
        if action.dest == "dtype":
            action.choices = None
        elif action.dest not in _SUPPORTED | {"help"}:
            action.help = argparse.SUPPRESS
    # CTC scores here are exact, and a search option that is not given is the bundle's.
    parser.set_defaults(ctc_window_margin=0, **dict.fromkeys(SEARCH_FLAGS))
    return parser


def _refuse_unsupported(args: argparse.Namespace) -> None:
    defaults = get_parser()  # --config rewrites the defaults of the parser that read it
    refused = [
        f"--{name} {value}"
        for name, value in vars(args).items()
        if name not in _SUPPORTED and value != defaults.get_default(name)
    ]
    if args.ngpu > 1:
        refused.append(f"--ngpu {args.ngpu}")
    if refused:
        raise InputError(f"not supported: {', '.join(refused)}; remove it, or use stock ESPnet")


def _load(args: argparse.Namespace) -> Bundle:
    if bool(args.model) == bool(args.asr_model_file):
        raise InputError("give either --model or --asr_model_file")
    weights = find_weights(Path(args.model)) if args.model else Path(args.asr_model_file)
    config = Path(args.asr_train_config or weights.with_name(CONFIG))
    overrides = {
        name: value for name in ("token_type", "bpemodel") if (value := getattr(args, name))
    }
    return Bundle.load(weights.parent, Backbone.from_files(config, weights, overrides))


def _inputs(args: argparse.Namespace) -> tuple[Path, str, Path]:
    """The speech table, its type, and the places, which are by default beside it."""
    inputs = {name: (Path(path), kind) for path, name, kind in args.data_path_and_name_and_type}
    kinds = {"speech": ("sound", "kaldi_ark", "npy"), "coords": ("text_float",)}
    for name, (path, kind) in inputs.items():
        if kind not in kinds.get(name, ()):
            raise InputError(
                f"not supported: --data_path_and_name_and_type {path},{name},{kind}; use {kinds}"
            )
    if "speech" not in inputs:
        raise InputError("--data_path_and_name_and_type names no speech")
    table, kind = inputs["speech"]
    return table, kind, inputs["coords"][0] if "coords" in inputs else table.with_name("utt2coords")


def _speech(table: Path, kind: str, ids: list[str], bundle: Bundle) -> Speech:
    if kind != "sound":
        from espnet2.train.dataset import DATA_TYPES

        arrays = DATA_TYPES[kind]["func"](str(table))
        return ((key, arrays[key]) for key in ids)
    recordings, problems = kaldi.read_recordings(table), Problems()
    utterances = [recordings[key] for key in ids]
    check_audio(utterances, problems)
    problems.raise_if_any()
    return speech_of(utterances, bundle)


def main(cmd: Sequence[str] | None = None) -> None:
    args = get_parser().parse_args(cmd)
    with console(args.log_level):
        _refuse_unsupported(args)
        table, kind, utt2coords = _inputs(args)
        listed = kaldi.Table(table)
        ids = list(kaldi.Table(Path(args.key_file)) if args.key_file else listed)
        if absent := [key for key in ids if key not in listed]:
            raise InputError(f"{args.key_file}: {absent[0]} is not in {table}")
        bundle = _load(args).to(device_for(args.ngpu), args.dtype)
        recognizer = Recognizer(bundle, **given_search_options(args))
        speech = _speech(table, kind, ids, bundle)
        decode_to_folder(
            recognizer, speech, ids, None if args.two_pass else utt2coords, Path(args.output_dir)
        )


if __name__ == "__main__":
    main()
