"""The `espnet-geo` command. Each subcommand imports what it needs, as torch takes seconds."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_geo.bin import flags
from espnet_geo.bin.console import console
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError
from espnet_geo.nn.heads import HEADS
from espnet_geo.text import NORMALISERS
from espnet_geo.transcription.options import TranscribeOptions

if TYPE_CHECKING:
    from espnet_geo.decoding.recognizer import Recognizer

MAX_DEFAULT_JOBS = 4
_MODELS = "a model's folder, packed archive or Hugging Face name"


def _run(args: argparse.Namespace) -> None:
    from espnet_geo.corpus.sources import CorpusFiles
    from espnet_geo.recipe.defaults import backbone_and_config, default_backbone, find_pretrained
    from espnet_geo.recipe.experiment import Experiment
    from espnet_geo.recipe.runner import list_stages, run_stages
    from espnet_geo.workflow.job import Resources
    from espnet_geo.workflow.slurm import Slurm

    reading, default = CorpusOptions(**flags.given(args, CorpusOptions)), None
    if args.corpus and not (args.backbone or args.standard_corpus):
        if not args.config and args.stage == 1:
            CorpusFiles.find(args.corpus, reading)  # a slip costs no download
        default = default_backbone(args.ngpu, bool(args.slurm))
    seeds = {"seed": args.seed, "data_seed": args.data_seed}
    backbone, config = backbone_and_config(
        args.backbone, args.config, default, not args.dry_run, seeds
    )
    corpora = ("corpus", "standard_corpus", "second_corpus", "mixed_corpus")
    slurm = Slurm.parse(args.slurm) if args.slurm else None
    experiment = Experiment(
        args.work_dir,
        args.name,
        config,
        reading,
        Resources(args.ngpu, args.num_nodes, args.nj, slurm),
        backbone=backbone,
        baselines=[*map(find_pretrained, args.baseline)],
        **{name: getattr(args, name) for name in (*corpora, "boundary", "language", "decoder")},
    )
    if args.dry_run:
        list_stages(experiment, args.stage, args.stop_stage)
    else:
        run_stages(experiment, args.stage, args.stop_stage, dict(args.hyp))


def _prepare(args: argparse.Namespace) -> None:
    from espnet_geo.corpus.join import check_length
    from espnet_geo.corpus.prepare import prepare

    check_length(args.join_seconds)
    options = CorpusOptions(**flags.given(args, CorpusOptions))
    print(prepare(args.source, args.output_dir, options, args.join_seconds, args.nj))


def _load(args: argparse.Namespace) -> "Recognizer":
    from espnet_geo import load
    from espnet_geo.nn.device import device_for

    choices = (args.dtype, args.head, args.language, args.decoder)
    return load(args.model, device_for(args.ngpu), *choices, **flags.given(args, SearchOptions))


def _transcribe(args: argparse.Namespace) -> None:
    options = TranscribeOptions(**flags.given(args, TranscribeOptions))

    from espnet_geo.transcription.batch import transcribe_batch

    batch = transcribe_batch(args.audio, partial(_load, args), args.output_dir, options)
    print(f"Transcribed {len(batch.interviews)}; the overview is {batch.page}")
    if batch.failures:
        raise InputError(f"{len(batch.failures)} of the recordings failed; the reasons are above")


def _decode(args: argparse.Namespace) -> None:
    from espnet_geo.corpus.findings import Findings
    from espnet_geo.corpus.recordings import check_recordings
    from espnet_geo.formats.kaldi import read_speech

    if (args.pool or args.head) and args.two_pass is False:
        raise InputError("--pool and --head predict places; leave out `--two_pass false`")
    problems = Findings()
    utterances = read_speech(args.data_dir, problems)
    check_recordings(utterances, problems, allow_empty=True)
    problems.raise_if_any()

    from espnet_geo.decoding.directory import (
        decode_to_folder,
        groups_for,
        pooled_locations,
        speech_of,
    )

    groups = groups_for(args.pool, args.data_dir, utterances) if args.pool else None
    recognizer = _load(args)
    speech, ids = speech_of(utterances, recognizer.bundle), [u.id for u in utterances]
    utt2coords = None if args.two_pass or args.pool or args.head else args.data_dir / "utt2coords"
    pooled = (
        partial(pooled_locations, recognizer, utterances, groups, shown=True) if groups else None
    )
    decode_to_folder(recognizer, speech, ids, utt2coords, args.output_dir, pooled)


def _score(args: argparse.Namespace) -> None:
    from espnet_geo.scoring.word_errors import WordErrors, score_files

    total = WordErrors.pooled(score_files(args.ref, args.hyp, args.normaliser).values())
    if args.json:
        print(json.dumps({"words": total.words, "errors": total.errors, "wer": total.wer}))
    else:
        rate = "undefined" if total.wer is None else f"{total.wer:.2f}%"
        print(f"WER {rate} ({total.errors} errors in {total.words} words)")


def _export(args: argparse.Namespace) -> None:
    from espnet_geo.bundle import Bundle
    from espnet_geo.geo.places import parse_place
    from espnet_geo.hub import model_folder

    if any((args.output_dir / name).exists() for name in ("config.yaml", "config.json")):
        raise InputError(f"{args.output_dir}: already holds a model; give a new --output_dir")
    place = args.place and parse_place(*args.place)
    Bundle.load(model_folder(args.model)).export(args.output_dir, place)
    print(f"The model, in its backbone's own format, is in {args.output_dir}")


def _compare(args: argparse.Namespace) -> None:
    from espnet_geo.scoring.compare import compare

    print(compare(args.folders, args.output_dir), end="")


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError("give NAME=FILE")
    return name, Path(path)


def _add_model_choices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--language", help="Whisper's, such as nl (default: detected)")
    parser.add_argument(
        "--decoder",
        choices=("subtitle", "verbatim"),
        help="the cascaded model's (default: subtitle)",
    )


def get_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="espnet-geo", description="Dialect speech recognition that needs no metadata."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, job: Callable[[argparse.Namespace], None], help: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        subparser.set_defaults(job=job)
        return subparser

    run = command("run", _run, "run the numbered stages, from a corpus to a WER table and a model")
    run.add_argument("--stage", type=int, default=1, help="the first stage (default: 1)")
    run.add_argument("--stop_stage", type=int, default=17, help="the last stage (default: 17)")
    run.add_argument("--name", default="demo", help="fills data/NAME and exp/NAME (default: demo)")
    run.add_argument(
        "--config", help="a YAML file, or the name of one in conf/ (default: the backbone's)"
    )
    run.add_argument(
        "--corpus", type=flags.absolute_path, help="as for `prepare` (default: the demo)"
    )
    run.add_argument(
        "--backbone",
        metavar="MODEL",
        help=f"{_MODELS} (default: Whisper with a corpus; the demo trains one)",
    )
    run.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="MODEL",
        help="also decode with this, untrained",
    )
    _add_model_choices(run)
    run.add_argument(
        "--standard_corpus", type=flags.absolute_path, help="speech to train the backbone on"
    )
    run.add_argument(
        "--second_corpus", type=flags.absolute_path, help="another variety, to compose with"
    )
    run.add_argument(
        "--mixed_corpus", type=flags.absolute_path, help="speech that switches variety"
    )
    run.add_argument("--seed", type=int, help="seeds the training (default: 0)")
    run.add_argument(
        "--data_seed", type=int, help="seeds the split and the demo corpus (default: 0)"
    )
    run.add_argument(
        "--boundary", type=flags.absolute_path, help="GeoJSON to keep moved places in, and to draw"
    )
    run.add_argument(
        "--hyp",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="another system's hypotheses, to add to the tables",
    )
    run.add_argument(
        "--work_dir", type=flags.absolute_path, default=".", help="holds data/ and exp/"
    )
    run.add_argument(
        "--ngpu", type=flags.at_least(0), default=0, help="GPUs of each node (default: 0)"
    )
    run.add_argument(
        "--num_nodes", type=flags.at_least(1), default=1, help="to train on (default: 1)"
    )
    run.add_argument(
        "--slurm",
        nargs="+",
        action="extend",
        metavar="KEY=VALUE",
        help="submit jobs, with these options of sbatch",
    )
    flags.add_switch(run, "--dry_run", "list what would run, and why")
    jobs = min(MAX_DEFAULT_JOBS, os.cpu_count() or 1)
    run.add_argument(
        "--nj", type=flags.at_least(1), default=jobs, help="jobs for audio and decoding"
    )
    flags.add_corpus_flags(run)

    prepare = command("prepare", _prepare, "turn a corpus into one checked Kaldi directory")
    prepare.add_argument(
        "source",
        type=flags.absolute_path,
        help="FoLiA, ELAN or Praat files, a manifest, or a Kaldi directory",
    )
    prepare.add_argument("--output_dir", type=flags.absolute_path, required=True)
    prepare.add_argument(
        "--join_seconds", type=float, default=0, metavar="S", help="join turns to about this length"
    )
    prepare.add_argument(
        "--nj", type=flags.at_least(1), default=jobs, help="jobs for files and audio"
    )
    flags.add_corpus_flags(prepare)

    decode = command("decode", _decode, "transcribe a Kaldi directory into 1best_recog/text")
    decode.add_argument("--model", required=True, help=f"a bundle, or {_MODELS}")
    decode.add_argument("--data_dir", type=Path, required=True)
    decode.add_argument("--output_dir", type=Path, required=True)
    decode.add_argument(
        "--pool", choices=("speaker", "recording"), help="predict one place for each"
    )
    decode.add_argument("--head", choices=HEADS, help="what predicts (default: crh)")
    _add_model_choices(decode)
    flags.add_decoding_flags(decode)

    whole = command("transcribe", _transcribe, "turn whole recordings into ELAN and Praat files")
    whole.add_argument("audio", type=Path, nargs="+", metavar="AUDIO", help="files or folders")
    whole.add_argument("--model", required=True, help=f"a bundle, or {_MODELS}")
    whole.add_argument("--output_dir", type=Path, required=True)
    flags.add_transcribe_flags(whole)
    whole.add_argument("--head", choices=HEADS, help="what predicts (default: distribution)")
    _add_model_choices(whole)
    flags.add_search_flags(whole)

    score = command("score", _score, "print the word error rate of a hypothesis file")
    score.add_argument("--ref", type=Path, required=True)
    score.add_argument("--hyp", type=Path, required=True)
    score.add_argument(
        "--normaliser", choices=NORMALISERS, help="default: that of the reference's corpus"
    )
    score.add_argument("--json", action="store_true", help="print words, errors and wer as JSON")

    compare = command("compare", _compare, "set runs on one test set side by side")
    compare.add_argument("folders", type=flags.absolute_path, nargs="+", metavar="exp/NAME")
    compare.add_argument("--output_dir", type=Path, help="also write the tables here, with CSV")

    export = command("export", _export, "write a bundle as a plain ESPnet or Whisper model")
    export.add_argument("--model", required=True, help="a bundle's folder or Hugging Face name")
    export.add_argument("--output_dir", type=Path, required=True)
    export.add_argument(
        "--place", nargs=2, metavar=("LAT", "LON"), help="fold the adapters in here"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = get_parser().parse_args(argv)
    with console():
        args.job(args)


if __name__ == "__main__":
    main()
