"""The flags that several commands share, and the options that they give."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from espnet_geo.decoding.options import LM_FILES
from espnet_geo.errors import InputError
from espnet_geo.normalisers import NORMALISERS, normaliser_named
from espnet_geo.transcription.options import FORMATS

MAX_DEFAULT_JOBS = 4
NORMALISER_NAMES = ", ".join(NORMALISERS)
_PLACE_JOINER = "\t"
_DEGREES = re.compile(r"([NSEWZO]|\W){0,2}\d[\d\W\u00ba]*[a-zA-Z.,]{0,5}")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"give true or false, not {text!r}")
    return text.lower() == "true"


def optional(text: str) -> str | None:
    return None if text.strip().lower() in ("none", "null", "nil") else text


def absolute_path(text: str) -> Path:
    """One spelling, so that records match from any folder. A manifest keeps its own folder."""
    path = Path(text)
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def normaliser(name: str) -> str:
    try:
        normaliser_named(name)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return name


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"give {least} or more")
        return int(text)

    return count


def add_switch(parser: argparse._ActionsContainer, flag: str, help: str) -> None:
    parser.add_argument(flag, type=boolean, nargs="?", const=True, metavar="true|false", help=help)


def add_two_pass(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--two_pass", "predict each place from the speech; utt2coords is not read")


def add_model_choices(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--language", help="for a multilingual model, such as nl for Whisper")
    add("--decoder", help="the cascaded model's: subtitle (the default) or verbatim")


def add_device_flags(parser: argparse.ArgumentParser, dtype: str = "float32") -> None:
    add, dtypes = parser.add_argument, ("auto", "float32", "bfloat16", "int8")
    add("--ngpu", type=int, choices=(0, 1), default=0)
    meaning = f"float32 is exact, and auto is the fastest (default: {dtype})"
    add("--dtype", choices=dtypes, default=dtype, help=meaning)


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    add_switch(parser, "--greedy", "take the best CTC path or token: quick, and less accurate")
    as_in_espnet = "as in ESPnet (default: the bundle's setting)"
    parser.add_argument("--batch_size", type=int, metavar="N", help="at most; memory limits it too")
    for name in ("beam_size", "nbest"):
        parser.add_argument(f"--{name}", type=int, metavar="N", help=as_in_espnet)
    weights = ("ctc_weight", "lm_weight", "ngram_weight")
    for name in (*weights, "penalty", "maxlenratio", "minlenratio"):
        parser.add_argument(f"--{name}", type=float, metavar="X", help=as_in_espnet)
    add_switch(parser, "--normalize_length", as_in_espnet)
    for name in LM_FILES:
        parser.add_argument(f"--{name}", type=optional, metavar="FILE", help="as in ESPnet")
    parser.add_argument("--hotwords", type=Path, metavar="FILE", help="terms to favour, one a line")


def add_corpus_flags(parser: argparse.ArgumentParser) -> None:
    jobs = min(MAX_DEFAULT_JOBS, os.cpu_count() or 1)
    parser.add_argument("--nj", type=at_least(1), default=jobs, help="jobs that work at once")
    group = parser.add_argument_group("reading the corpus")
    add = group.add_argument
    add("--places", type=absolute_path, metavar="TABLE", help="coordinates by place name or code")
    add("--speakers", type=absolute_path, metavar="TABLE", help="places by speaker or recording")
    add("--audio_dir", type=absolute_path, metavar="DIR", help="audio that is kept elsewhere")
    add("--include", metavar="PATTERN", help="the transcripts to read, such as '*.eaf'")
    names = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--tiers", help="tiers or tier types to read; * is a wildcard", **names)  # type: ignore[arg-type]
    add("--layer", help="FoLiA's text: heavy (GCND's default), light, phon or a class")
    add("--channel", type=at_least(1), metavar="N", help="counted from 1 (default: the mix)")
    add("--interviewers", help="more speakers or tiers that are interviewers", **names)  # type: ignore[arg-type]
    add_switch(group, "--keep_interviewers", "use their speech too")
    add("--normaliser", type=normaliser, help=f"{NORMALISER_NAMES} (default: letters; GCND: gcnd)")
    add_switch(group, "--skip_faulty", "leave out faulty turns and files, and list them")


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError("give OLD=NEW")
    return old, new


def add_recording_flags(parser: argparse.ArgumentParser, annotations: str) -> None:
    add = parser.add_argument
    add("audio", type=Path, nargs="+", metavar="AUDIO", help="files or folders")
    add("--turns", type=Path, help=f"{annotations}, or their folder (default: by the audio)")
    add("--tiers", nargs="+", metavar="NAME", help="those to read; * is a wildcard")
    add("--channel", type=at_least(1), metavar="N", help="use only this one (default: the mix)")


def add_place(parser: argparse.ArgumentParser, help: str) -> None:
    split = partial(str.split, sep=_PLACE_JOINER)
    parser.add_argument("--place", type=split, metavar="TOWN | LAT LON", help=help)


def joined_places(argv: Sequence[str]) -> list[str]:
    """With `--place LAT LON` as one argument. Taking one or more would swallow the audio."""
    joined = list(argv)
    if "--place" not in joined:
        return joined
    from espnet_geo.geo.notation import is_pair  # slow to import

    for at in reversed(range(len(joined) - 2)):
        flag, *degrees = joined[at : at + 3]
        if flag == "--place" and all(map(_DEGREES.fullmatch, degrees)) and not is_pair(degrees[0]):
            joined[at : at + 3] = [f"{flag}={_PLACE_JOINER.join(degrees)}"]
    return joined


def add_text_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", nargs="+", type=str.lower, choices=FORMATS, help="default: all")
    add_place(parser, "known, so not predicted")


def add_speaker_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_switch(parser, "--ignore_turns", "find the speech anew, whatever lies by the audio")
    add_switch(parser, "--channels", "each channel is a speaker")
    add("--num_speakers", type=at_least(1), metavar="N", help="in each (default: estimated)")
    add("--rename", type=_renaming, nargs="+", action="extend", metavar="OLD=NEW", help="speakers")
    add("--speakers", type=Path, metavar="TABLE", help="names and roles, by recording")
    add("--interviewers", nargs="+", metavar="NAME", help="speakers to leave out of the places")
    add("--pool", choices=("speaker", "recording"), help="one place for each (default: speaker)")
    add("--boundary", type=Path, help="GeoJSON to draw on the map")


def given(args: argparse.Namespace, options: type) -> dict[str, Any]:
    """The fields of a dataclass of options that were given as flags."""
    values = {option.name: getattr(args, option.name, None) for option in fields(options)}
    return {name: value for name, value in values.items() if value is not None}


def lm_files(args: argparse.Namespace) -> dict[str, Any]:
    files = {name: getattr(args, name, None) for name in LM_FILES}
    if any(files.values()) and args.greedy:
        raise InputError("a language model needs a beam; leave out --greedy")
    return files
