"""The flags of TranscribeOptions."""

import argparse
from dataclasses import fields
from pathlib import Path

from espnet_geo.bin.console import add_switch, at_least
from espnet_geo.interviews.options import FORMATS, TranscribeOptions


def add_transcribe_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", nargs="+", type=str.lower, choices=FORMATS, help="default: all")
    add("--turns", type=Path, help="EAF, TextGrid or RTTM, or their folder (default: by the audio)")
    add_switch(parser, "--ignore_turns", "find the speech anew, whatever lies by the audio")
    add("--tiers", nargs="+", metavar="NAME", help="those that hold the turns; * is a wildcard")
    add("--channel", type=at_least(1), metavar="N", help="use only this one (default: the mean)")
    add_switch(parser, "--channels", "each channel is a speaker")
    add("--interviewers", nargs="+", metavar="NAME", help="speakers to leave out of the places")
    add("--pool", choices=("speaker", "recording"), help="one place for each (default: speaker)")
    add("--place", nargs=2, metavar=("LAT", "LON"), help="known, so not predicted")
    add("--max_seconds", type=float, metavar="S", help="of a segment (default: 15; Whisper 30)")
    add("--boundary", type=Path, help="GeoJSON to draw on the map")


def given_transcribe_options(args: argparse.Namespace) -> TranscribeOptions:
    given = {field.name: getattr(args, field.name) for field in fields(TranscribeOptions)}
    return TranscribeOptions(**{name: value for name, value in given.items() if value is not None})
