"""The flags that say how to read a corpus, which `prepare` and `run` share."""

import argparse
from dataclasses import fields

from espnet_geo.bin.console import absolute_path, add_switch, at_least
from espnet_geo.data.options import CorpusOptions
from espnet_geo.data.text import DEFAULT_NORMALISER, NORMALISERS


def add_corpus_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the corpus")
    add = group.add_argument
    add("--places", type=absolute_path, metavar="TABLE", help="coordinates by place name or code")
    add("--speakers", type=absolute_path, metavar="TABLE", help="places by speaker or recording")
    add("--audio_dir", type=absolute_path, metavar="DIR", help="audio that is kept elsewhere")
    add("--include", metavar="PATTERN", help="the transcripts to read, such as '*.eaf'")
    names = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--tiers", help="tiers or tier types to read; * is a wildcard", **names)  # type: ignore[arg-type]
    add("--layer", help="FoLiA's text: heavy (GCND's default), light, phon or a class")
    add(
        "--channel", type=at_least(1), metavar="N", help="counted from 1 (default: the mean of all)"
    )
    add("--interviewers", help="more speakers or tiers that are interviewers", **names)  # type: ignore[arg-type]
    add_switch(group, "--keep_interviewers", "use their speech too")
    add("--normaliser", choices=NORMALISERS, help=f"for all text (default: {DEFAULT_NORMALISER})")
    add_switch(group, "--skip_faulty", "leave out faulty turns and files, and list them")


def given_corpus_options(args: argparse.Namespace) -> CorpusOptions:
    names = (option.name for option in fields(CorpusOptions))
    return CorpusOptions(**{name: value for name in names if (value := getattr(args, name))})
