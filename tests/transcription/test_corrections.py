"""`transcribe`'s output folder as a corpus."""

import json
import re
import shutil

import av
import pympi
import pytest
import soundfile
from praatio import textgrid

import espnet_geo
from espnet_geo.corpus.drafts import NO_RECORD, UNCORRECTED
from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.formats import kaldi
from tests.helpers import geo, refusal
from tests.transcription.test_cutting import RTTM

FOUR_TURNS = (0, 1.5, 1, 1.5, 2, 1.5, 3)


def edit_eaf(path, edits, rename=None):
    """Through pympi, which rewrites the whole file, as ELAN does. `{}` is the draft."""
    eaf = pympi.Elan.Eaf(path)
    annotations = eaf.tiers["asr"][0]
    for number, key in enumerate(list(annotations)):
        start, end, draft, reference = annotations[key]
        annotations[key] = start, end, edits.get(number, "{}").format(draft), reference
    if rename:
        eaf.rename_tier("asr", rename)
    path.unlink()
    eaf.to_file(path)


def edit_textgrid(path, edits):
    grid = textgrid.openTextgrid(path, includeEmptyIntervals=False)
    entries = [
        (start, end, edits.get(number, draft))
        for number, (start, end, draft) in enumerate(grid.getTier("asr").entries)
    ]
    grid.replaceTier("asr", grid.getTier("asr").new(entries=entries))
    grid.save(str(path), "short_textgrid", includeBlankSpaces=True)


@pytest.fixture
def drafts(record, transcribe):
    """Of int1, in `out`, where int2 has four more."""
    record("in/int1.wav", FOUR_TURNS)
    record("in/int2.wav", (4, 1.5, 5, 1.5, 6, 1.5, 7))
    interviews = transcribe().interviews
    assert [sum(bool(s.text) for s in interview.segments) for interview in interviews] == [4, 4]
    return [segment.text for segment in interviews[0].segments]


def prepared(source, *flags):
    """The texts in order of time, and the number of turns that each reason left out."""
    folder = source.parent / "prepared"
    shutil.rmtree(folder, ignore_errors=True)
    geo("prepare", source, "--output_dir", folder, *flags)
    left_out = {reason: turns for reason, (turns, _) in read_provenance(folder).dropped.items()}
    return [utterance.text for utterance in kaldi.read_directory(folder)], left_out


@pytest.mark.parametrize("rename", [None, "Anna"])
def test_only_what_was_changed_or_approved_counts(drafts, tmp_path, rename):
    edit_eaf(tmp_path / "out/int1.eaf", {0: "Goede morgen.", 1: " {} ", 2: "{} *"}, rename)
    assert prepared(tmp_path / "out") == (["goede morgen", drafts[2]], {UNCORRECTED: 6})
    assert prepared(tmp_path / "out", "--normaliser", "none")[0] == ["Goede morgen.", drafts[2]]


def test_predicted_places_are_not_taken_for_true_ones(drafts, tmp_path):
    edit_eaf(tmp_path / "out/int1.eaf", {0: "een"})
    assert "int1" in (tmp_path / "out/places.csv").read_text()
    shutil.rmtree(tmp_path / "out/.espnet_geo")  # as a copy of the visible files lacks it
    prepared(tmp_path / "out")
    assert [u.place for u in kaldi.read_directory(tmp_path / "prepared")] == [None]
    (tmp_path / "out/speakers.csv").write_text("recording,lat,lon\nint1,51.05,3.72\n")
    prepared(tmp_path / "out")
    assert [u.place for u in kaldi.read_directory(tmp_path / "prepared")] == [(51.05, 3.72)]


def test_a_folder_that_nobody_corrected_is_refused_with_the_rule(drafts, tmp_path):
    message = refusal("prepare", tmp_path / "out", "--output_dir", tmp_path / "p")
    assert "uncorrected draft (correct a segment, or approve it by adding *)" in message


def test_corrections_in_praat_and_elan_add_up_unless_they_disagree(drafts, tmp_path):
    edit_textgrid(tmp_path / "out/int1.TextGrid", {0: "een", 3: "vier"})
    edit_eaf(tmp_path / "out/int1.eaf", {0: "een", 1: "twee"})
    assert prepared(tmp_path / "out") == (["een", "twee", "vier"], {UNCORRECTED: 5})
    edit_eaf(tmp_path / "out/int1.eaf", {3: "vijf"})
    message = refusal("prepare", tmp_path / "out", "--output_dir", tmp_path / "p")
    assert re.search(r"int1\.\w+:\d+: corrects the same speech as .*int1\.", message)


def test_an_earlier_models_draft_stays_one_after_transcribing_again(drafts, bundle_dir, tmp_path):
    edit_textgrid(tmp_path / "out/int1.TextGrid", {0: "een"})
    espnet_geo.transcribe(tmp_path / "in", bundle_dir, tmp_path / "out")
    edit_textgrid(tmp_path / "out/int1.asr.TextGrid", {1: "twee"})
    assert prepared(tmp_path / "out") == (["een", "twee"], {UNCORRECTED: 6})
    assert len(kaldi.Table(tmp_path / "prepared/spk2utt")) == 1


def forget_earlier_drafts(folder):
    """Leave the records of progress as version 0.1.0 wrote them."""
    for path in folder.glob(".espnet_geo/progress/*"):
        progress = json.loads(path.read_text())
        del progress["earlier_drafts"]
        path.write_text(json.dumps(progress))


@pytest.mark.parametrize("is_superseded", [False, True])
def test_a_folder_that_knows_only_its_last_drafts(drafts, bundle_dir, tmp_path, is_superseded):
    """Its corrections count, unless they can no longer be told from an earlier model's text."""
    out, expected = tmp_path / "out", ["twee"] if is_superseded else ["een", "twee"]
    edit_textgrid(out / "int1.TextGrid", {0: "een"})
    if is_superseded:
        espnet_geo.transcribe(tmp_path / "in", bundle_dir, out)
    edit_textgrid(out / "int2.TextGrid", {1: "twee"})
    forget_earlier_drafts(out)
    assert prepared(out)[0] == expected
    espnet_geo.transcribe(tmp_path / "in", bundle_dir, out)
    assert prepared(out)[0] == expected


def test_a_file_that_left_its_folder_is_never_taken_for_corrected(drafts, tmp_path):
    edit_eaf(tmp_path / "out/int1.eaf", {0: "een"})
    for name in ("int1.eaf", "int2.TextGrid"):
        shutil.copy(tmp_path / "out" / name, tmp_path / "in")
    texts, left_out = prepared(tmp_path / "in")
    assert (texts, left_out[UNCORRECTED], left_out[NO_RECORD]) == (["een"], 3, 4)


def test_a_draft_that_gave_the_turns_of_a_later_one_stays_a_draft(drafts, bundle_dir, tmp_path):
    shutil.copy(tmp_path / "out/int1.TextGrid", tmp_path / "in")
    espnet_geo.transcribe(tmp_path / "in/int1.wav", bundle_dir, tmp_path / "again", tiers="asr")
    assert UNCORRECTED in refusal("prepare", tmp_path / "again", "--output_dir", tmp_path / "p")


def test_speakers_keep_their_names_in_praat(record, transcribe, tmp_path):
    record().with_suffix(".rttm").write_text(RTTM)
    transcribe()
    path = tmp_path / "out/int1.TextGrid"
    grid = textgrid.openTextgrid(path, includeEmptyIntervals=False)
    speakers = [name[4:] for name in grid.tierNames if name.startswith("asr@")]
    for speaker in speakers:
        tier = grid.getTier(f"asr@{speaker}")
        grid.replaceTier(tier.name, tier.new(entries=[(*tier.entries[0][:2], "ja")]))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
    assert prepared(tmp_path / "out", "--keep_interviewers")[0] == ["ja", "ja"]
    assert sorted(kaldi.Table(tmp_path / "prepared/spk2utt")) == sorted(speakers)


def test_a_phone_recording_goes_round_too(record, transcribe, tmp_path):
    wav = record(parts=FOUR_TURNS)
    samples = soundfile.read(wav, dtype="float32")[0]
    with av.open(wav.with_suffix(".m4a"), "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = 16000
        container.mux(stream.encode(frame) + stream.encode(None))
    wav.unlink()
    transcribe()
    edit_eaf(tmp_path / "out/int1.eaf", {1: "twee"})
    assert prepared(tmp_path / "out") == (["twee"], {UNCORRECTED: 3})


@pytest.mark.parametrize("form", ["transcripts", "manifest", "kaldi"])
def test_recordings_with_no_transcript_are_listed(record, tmp_path, form):
    folder = record("in/a.wav").parent
    for name in ("a.flac", "b.wav", "c.flac"):
        record(f"in/{name}")
    if form == "transcripts":
        grid = textgrid.Textgrid()
        grid.addTier(textgrid.IntervalTier("Anna", [(0, 1, "ja")], 0, 5))
        grid.save(str(folder / "a.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    elif form == "manifest":
        (folder / "manifest.csv").write_text("audio,text,speaker\na.wav,ja,Anna\n")
    else:
        files = {"a": "a.wav", "b": "b.wav", "c": "c.flac"}
        kaldi.write_table(folder / "wav.scp", {key: folder / name for key, name in files.items()})
        for name, value in {"segments": "a 0 1", "text": "ja", "utt2spk": "Anna"}.items():
            kaldi.write_table(folder / name, {"u": value})
    assert prepared(folder) == (["ja"], {"recording with no transcript": 2})
    listed = (tmp_path / "prepared/report/dropped.csv").read_text()
    assert re.findall(r"[/ ](\w)(?:\.wav|\.flac)?,1,", listed) == ["b", "c"]
