"""The `espnet-geo` command. Each subcommand imports what it needs, as torch takes seconds."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import espnet_geo
from espnet_geo.bin import flags
from espnet_geo.bin.console import console
from espnet_geo.bin.flags import absolute_path, at_least
from espnet_geo.corpus.options import CorpusOptions
from espnet_geo.decoding.options import SearchOptions
from espnet_geo.errors import InputError, nearest
from espnet_geo.nn.heads import HEADS
from espnet_geo.transcription.options import TranscribeOptions

if TYPE_CHECKING:
    from espnet_geo.decoding.recognizer import Recognizer

_MODELS = "a model's folder, packed archive or Hugging Face name"


def _run(args: argparse.Namespace) -> None:
    from espnet_geo.corpus.sources import CorpusFiles
    from espnet_geo.recipe.defaults import backbone_and_config, default_backbone, find_pretrained
    from espnet_geo.recipe.experiment import Experiment
    from espnet_geo.recipe.runner import list_stages, run_stages
    from espnet_geo.workflow import Resources
    from espnet_geo.workflow.slurm import Slurm

    reading, default = CorpusOptions(**flags.given(args, CorpusOptions)), None
    if args.corpus and not (args.backbone or args.standard_corpus):
        if not args.config and args.stage == 1:
            CorpusFiles.find(args.corpus, reading)  # a slip costs no download
        default = default_backbone(args.ngpu, bool(args.slurm))
    seed, *more_seeds = args.seeds or [args.seed]
    seeds = {"seed": seed, "data_seed": args.data_seed}
    may_download = not args.dry_run
    backbone, config = backbone_and_config(args.backbone, args.config, default, may_download, seeds)
    corpora = ("corpus", "standard_corpus", "second_corpus", "mixed_corpus")
    slurm = Slurm.parse(args.slurm) if args.slurm else None
    experiment = Experiment(
        args.work_dir,
        args.name,
        config,
        reading,
        Resources(args.ngpu, args.num_nodes, args.nj, slurm),
        backbone=backbone,
        more_seeds=more_seeds,
        lm_texts=args.lm_text,
        baselines=[*map(find_pretrained, args.baseline or ())],
        **{name: getattr(args, name) for name in (*corpora, "boundary", "language", "decoder")},
    )
    if args.dry_run:
        list_stages(experiment, args.stage, args.stop_stage)
    else:
        run_stages(experiment, args.stage, args.stop_stage, dict(args.hyp or ()))


def _prepare(args: argparse.Namespace) -> None:
    from espnet_geo.corpus.join import check_length
    from espnet_geo.corpus.prepare import prepare

    check_length(args.join_seconds)
    options = CorpusOptions(**flags.given(args, CorpusOptions))
    print(prepare(args.source, args.output_dir, options, args.join_seconds, args.nj))


def _load(args: argparse.Namespace) -> "Recognizer":
    from espnet_geo.nn.device import device_for

    choices = (args.dtype, args.head, args.language, args.decoder)
    search = flags.given(args, SearchOptions) | flags.lm_files(args)
    return espnet_geo.load(args.model, device_for(args.ngpu), *choices, **search)


def _run_batch(task: str, args: argparse.Namespace) -> None:
    options = TranscribeOptions(**flags.given(args, TranscribeOptions))

    from espnet_geo.transcription.batch import run_batch

    batch = run_batch(args.audio, partial(_load, args), args.output_dir, options, task)
    verb = {"transcribe": "Transcribed", "align": "Aligned", "locate": "Located"}[task]
    print(f"{verb} {len(batch.interviews)}; the overview is {batch.page}")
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

    from espnet_geo.decoding import directory

    groups = directory.groups_for(args.pool, args.data_dir, utterances) if args.pool else None
    recognizer, pooled = _load(args), None
    if groups:
        pooled = partial(directory.pooled_locations, recognizer, utterances, groups, shown=True)
    speech, ids = directory.speech_of(utterances, recognizer.bundle), [u.id for u in utterances]
    utt2coords = None if args.two_pass or args.pool or args.head else args.data_dir / "utt2coords"
    directory.decode_to_folder(recognizer, speech, ids, utt2coords, args.output_dir, pooled)


def _score(args: argparse.Namespace) -> None:
    from espnet_geo.scoring.word_errors import References

    references = References(args.ref, args.normaliser)
    hyps = references.hypotheses(args.hyp)
    words, letters = references.errors(hyps, "WER"), references.errors(hyps, "CER")
    if args.json:
        figures = {"words": words.words, "errors": words.errors, "wer": words.wer}
        figures |= {"characters": letters.words, "character_errors": letters.errors}
        print(json.dumps(figures | {"cer": letters.wer}))
        return
    for name, total, units in (("WER", words, "words"), ("CER", letters, "characters")):
        rate = "undefined" if total.wer is None else f"{total.wer:.2f}%"
        print(f"{name} {rate} ({total.errors} errors in {total.words} {units})")


def _export(args: argparse.Namespace) -> None:
    from espnet_geo.bundle import Bundle
    from espnet_geo.geo.gazetteer import place_given
    from espnet_geo.hub import model_folder

    if any((args.output_dir / name).exists() for name in ("config.yaml", "config.json")):
        raise InputError(f"{args.output_dir}: already holds a model; give a new --output_dir")
    bundle = Bundle.load(model_folder(args.model))
    bundle.export(args.output_dir, args.place and place_given(args.place, bundle.bounds))
    print(f"The model, in its backbone's own format, is in {args.output_dir}")


def _compare(args: argparse.Namespace) -> None:
    from espnet_geo.scoring.compare import compare

    print(compare(args.folders, args.output_dir), end="")


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError("give NAME=FILE")
    return name, Path(path)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--stage", type=int, default=1, help="the first stage (default: 1)")
    add("--stop_stage", type=int, help="the last stage (default: 17; the demo skips 12 to 15)")
    add("--name", default="demo", help="fills data/NAME and exp/NAME (default: demo)")
    add("--config", help="a YAML file, or the name of one in conf/ (default: the backbone's)")
    add("--corpus", type=absolute_path, help="as for `prepare` (default: the demo)")
    add("--backbone", metavar="MODEL", help=f"{_MODELS} (default: Whisper, with a corpus)")
    add("--baseline", action="append", metavar="MODEL", help="also decode with this, untrained")
    flags.add_model_choices(parser)
    add("--standard_corpus", type=absolute_path, help="speech to train the backbone on")
    add("--second_corpus", type=absolute_path, help="another variety, to compose with")
    add("--mixed_corpus", type=absolute_path, help="speech that switches variety")
    texts = "build an n-gram from the training text and these, a sentence a line"
    add("--lm_text", type=absolute_path, nargs="*", metavar="FILE", help=texts)
    seeds = parser.add_mutually_exclusive_group().add_argument
    seeds("--seed", type=int, help="seeds the training (default: 0)")
    seeds("--seeds", type=int, nargs="+", metavar="N", help="train with each, for one table")
    add("--data_seed", type=int, help="seeds the split and the demo corpus (default: 0)")
    add("--boundary", type=absolute_path, help="GeoJSON to keep moved places in, and to draw")
    outside = "another system's hypotheses, to add to the tables"
    add("--hyp", type=_named_file, action="append", metavar="NAME=FILE", help=outside)
    add("--work_dir", type=absolute_path, default=".", help="holds data/ and exp/")
    add("--ngpu", type=at_least(0), default=0, help="GPUs of each node (default: 0)")
    add("--num_nodes", type=at_least(1), default=1, help="to train on (default: 1)")
    submit = "submit jobs, with these options of sbatch"
    add("--slurm", nargs="+", action="extend", metavar="KEY=VALUE", help=submit)
    flags.add_switch(parser, "--dry_run", "list what would run, and why")
    flags.add_corpus_flags(parser)


def get_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="espnet-geo", description=espnet_geo.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, job: Callable[[argparse.Namespace], None], help: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        subparser.set_defaults(job=job)
        return subparser

    run = command("run", _run, "run the numbered stages, from a corpus to a WER table and a model")
    _add_run_flags(run)

    prepare = command("prepare", _prepare, "turn a corpus into one checked Kaldi directory")
    add = prepare.add_argument
    add("source", type=absolute_path, help="FoLiA, ELAN or Praat files, a manifest, or Kaldi's")
    add("--output_dir", type=absolute_path, required=True)
    add("--join_seconds", type=float, default=0, metavar="S", help="join turns to about this")
    flags.add_corpus_flags(prepare)

    decode = command("decode", _decode, "transcribe a Kaldi directory into 1best_recog/text")
    add = decode.add_argument
    add("--data_dir", type=Path, required=True)
    add("--pool", choices=("speaker", "recording"), help="predict one place for each")
    flags.add_two_pass(decode)

    def batch_command(name: str, help: str) -> argparse.ArgumentParser:
        return command(name, partial(_run_batch, name), help)

    whole = batch_command("transcribe", "turn whole recordings into ELAN and Praat files")
    locate = batch_command("locate", "place the speakers of whole recordings, with no decoding")
    align = batch_command("align", "time the words of transcripts")
    for own in (whole, locate):
        flags.add_recording_flags(own, "EAF, TextGrid or RTTM")
        flags.add_speaker_flags(own)
    flags.add_recording_flags(align, "EAF, TextGrid or .txt")
    for own in (whole, align):
        flags.add_text_flags(own)
    whole.add_argument("--max_seconds", type=float, metavar="S", help="of a segment (default: 15)")

    for own in (decode, whole, locate, align):
        own.add_argument("--model", required=True, help=f"a bundle, or {_MODELS}")
        own.add_argument("--output_dir", type=Path, required=True)
        own.add_argument(
            "--head", choices=HEADS, help="what predicts places (default: the bundle's)"
        )
        flags.add_device_flags(own, "float32" if own is decode else "auto")
    for own in (decode, whole, align):
        flags.add_model_choices(own)
        flags.add_search_flags(own)
    locate.set_defaults(language=None, decoder=None)

    add = command("score", _score, "print the word and character error rates").add_argument
    add("--ref", type=Path, required=True)
    add("--hyp", type=Path, required=True)
    add("--normaliser", type=flags.normaliser, help="default: that of the reference's corpus")
    add("--json", action="store_true", help="print the counts and rates as JSON")

    add = command("compare", _compare, "set runs on one test set side by side").add_argument
    add("folders", type=absolute_path, nargs="+", metavar="exp/NAME")
    add("--output_dir", type=Path, help="also write the tables here, with CSV")

    export = command("export", _export, "write a bundle in its backbone's own format")
    add = export.add_argument
    add("--model", required=True, help="a bundle's folder or Hugging Face name")
    add("--output_dir", type=Path, required=True)
    flags.add_place(export, "fold the adapters in here")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args, unknown = get_parser().parse_known_args(
        flags.joined_places(sys.argv[1:] if argv is None else argv)
    )
    if unknown:
        hint = nearest(unknown[0].partition("=")[0], (f"--{name}" for name in vars(args)))
        get_parser().error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    with console():
        args.job(args)


if __name__ == "__main__":
    main()
