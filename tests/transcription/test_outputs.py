import csv
import json
import os
import shutil
import subprocess
from urllib.parse import unquote, urlparse

import lxml.html
import pympi
import pytest
from lxml import etree
from praatio import textgrid

from espnet_geo.decoding.recognizer import Recognizer
from espnet_geo.transcription import transcriber
from tests.helpers import geo, refusal, shared
from tests.transcription.test_cutting import RTTM, write_eaf


def files(folder):
    return {
        p: (p.read_bytes(), p.stat().st_mtime_ns)
        for p in folder.rglob("[!.]*.*")
        if ".espnet_geo" not in p.parts
    }


def assert_valid(eaf):
    etree.XMLSchema(file=shared("schemas/EAFv3.0.xsd")).assertValid(etree.parse(eaf))


def test_every_format_holds_the_same_words_and_times(record, finished, tmp_path):
    audio, out = record("my tapes/één #1.wav"), tmp_path / "o u t"
    audio.with_suffix(".rttm").write_text(RTTM)
    geo("transcribe", audio.parent, "--model", finished / "exp/demo/model", "--output_dir", out)
    result = json.loads((out / "één #1.json").read_text())
    words = [w for s in result["segments"] if s["speaker"] == "Anna" for w in s["words"]]
    assert len(words) > 3
    assert all(0 <= word["confidence"] <= 1 for word in words)
    eaf = pympi.Elan.Eaf(out / "één #1.eaf")
    assert eaf.get_annotation_data_for_tier("asr-words@Anna") == [
        (round(1000 * w["start"]), round(1000 * w["end"]), w["text"]) for w in words
    ]
    [media] = eaf.media_descriptors
    for link in (urlparse(media["MEDIA_URL"]).path, media["RELATIVE_MEDIA_URL"]):
        assert audio.samefile(out / unquote(link))
    grid = textgrid.openTextgrid(out / "één #1.TextGrid", includeEmptyIntervals=False)
    assert list(map(tuple, grid.getTier("asr-words@Anna").entries)) == [
        (w["start"], w["end"], w["text"]) for w in words
    ]
    cues = (out / "één #1.srt").read_text().split("\n\n")
    assert cues[0].startswith(f"1\n00:00:0{words[0]['start']:.3f} -->".replace(".", ","))
    point = json.loads((out / "places.geojson").read_text())["features"][0]
    row = next(csv.DictReader((out / "places.csv").read_text("utf-8-sig").splitlines()))
    assert point["geometry"]["coordinates"] == [float(row["lon"]), float(row["lat"])]
    assert point["properties"]["radius_km"] == float(row["radius_km"]) > 0
    for name in ("places.csv", "places.geojson", "index.html", "één #1.json"):
        assert "personal data" in (out / name).read_text()
    assert_valid(out / "één #1.eaf")


def test_an_annotated_eaf_is_copied_with_its_tiers_intact(record, transcribe, tmp_path):
    original = write_eaf(record().with_suffix(".eaf"), text="één & <b>")
    before = original.read_bytes()
    transcribe(output_dir=tmp_path / "in")
    old, copy = map(pympi.Elan.Eaf, (original, tmp_path / "in/int1.asr.eaf"))
    assert original.read_bytes() == before
    assert {name: copy.tiers[name][:3] for name in old.tiers} == {
        n: t[:3] for n, t in old.tiers.items()
    }
    assert old.timeslots.items() < copy.timeslots.items()
    assert copy.linguistic_types["asr"]["TIME_ALIGNABLE"] == "true"
    written = files(tmp_path)
    assert not transcribe(output_dir=tmp_path / "in").failures
    assert files(tmp_path) == written
    assert_valid(tmp_path / "in/int1.asr.eaf")


def test_a_textgrid_keeps_its_point_tier_and_opens_in_praat(transcribe, tmp_path):
    source = shared("annotations/praatIO/mary.TextGrid")
    transcribe(source.with_suffix(".wav"), tiers="word")
    old, copy = (textgrid.openTextgrid(p, False) for p in (source, tmp_path / "out/mary.TextGrid"))
    assert [tier.entries for tier in copy.tiers[:3]] == [tier.entries for tier in old.tiers]
    if not shutil.which("praat"):
        pytest.skip("Praat is absent")
    script = 'Read from file: "out/mary.TextGrid"\nname$ = Get tier name: 4\nwriteInfoLine: name$'
    (tmp_path / "open.praat").write_text(script)
    assert subprocess.check_output(["praat", "--run", tmp_path / "open.praat"]) == b"asr\n"


@pytest.mark.parametrize("name", ["=1+1", "<b>", 'a|"b"'])
def test_a_name_stays_text(record, transcribe, tmp_path, name):
    record(f"in/{name}.wav").with_suffix(".rttm").write_text(RTTM.replace("Anna", name))
    transcribe()
    out = tmp_path / "out"
    rows = list(csv.reader((out / "places.csv").read_text().splitlines()))
    assert [name.replace("=", "'=")] * 2 in [row[:2] for row in rows]
    page = lxml.html.parse(out / "index.html")
    assert name in [cell.text_content().strip() for cell in page.iter("td")]
    assert not page.xpath("//b | //script[3] | //*[@src and not(starts-with(@src, 'data:'))]")
    assert f"asr@{name}" in pympi.Elan.Eaf(out / f"{name}.eaf").tiers
    assert f"asr@{name}" in textgrid.openTextgrid(out / f"{name}.TextGrid", False).tierNames
    assert "<" not in (out / f"{name}.srt").read_text()


@pytest.mark.slow
def test_recordings_with_one_name_get_an_output_each_in_any_order(record, transcribe, tmp_path):
    paths = [record("in/a/int1.wav"), record("in/b/int1.wav", parts=(3,)), record("in/b/int1.flac")]
    assert [i.name for i in transcribe().interviews] == ["a/int1", "b/int1", "b/int1.wav"]
    one_by_one = [transcribe(p, tmp_path / "other").interviews[0].name for p in paths + paths]
    assert one_by_one == ["int1", "b/int1", "int1.flac"] * 2
    assert len((tmp_path / "other/places.csv").read_text().splitlines()) == 4


def test_one_bad_file_is_reported_and_the_rest_is_done(record, finished, tmp_path, capsys):
    record("in/c.wav")
    (tmp_path / "in/a.wav").write_text("no audio")
    (tmp_path / "in/b.m4a").write_text("#EXTM3U\nc.wav\n")
    flags = ["--model", finished / "exp/demo/model", "--output_dir", tmp_path / "out"]
    assert "3 of the" in refusal(
        "transcribe", tmp_path / "in", "typo.wav", *flags, "--format", "srt"
    )
    assert "a.wav: cannot read" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("out/c.*")] == ["c.srt"]
    assert "b.m4a" in (tmp_path / "out/index.html").read_text()


def test_a_rerun_continues_where_the_last_stopped(record, transcribe, tmp_path, monkeypatch):
    record()
    monkeypatch.setattr(transcriber, "ROUND_SECONDS", 1)
    expected = transcribe(output_dir=tmp_path / "undisturbed").interviews
    decode, calls = Recognizer.decode, []

    def until_killed(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return decode(*arguments, **options)

    monkeypatch.setattr(Recognizer, "decode", until_killed)
    with pytest.raises(KeyboardInterrupt):
        transcribe()
    assert transcribe().interviews == transcribe().interviews == expected
    assert len(calls) == 4


def test_an_edited_output_is_never_written_over(record, transcribe, tmp_path):
    audio, out = record(), tmp_path / "out"
    transcribe()
    for name in ("int1.eaf", "places.csv"):
        (out / name).write_text("corrected")
    before = files(out)
    transcribe()
    assert files(out) == before
    os.utime(record(parts=(5, 1.0, 6)), ns=(0, audio.stat().st_mtime_ns + 10**9))
    transcribe()
    assert {path.name for path in files(out).keys() - before} == {"int1.asr.eaf", "places.asr.csv"}
    assert (out / "int1.eaf").read_text() == (out / "places.csv").read_text() == "corrected"
    assert (out / "int1.srt").read_bytes() != before[out / "int1.srt"][0]


def test_a_file_name_that_is_not_utf8_is_transcribed_and_linked(record, transcribe, tmp_path):
    audio = record()
    audio.rename(audio.with_name(os.fsdecode(b"caf\xe9 1.wav")))
    assert transcribe().interviews[0].text
    assert "../in/caf%E9%201.wav" in (tmp_path / "out/caf 1.eaf").read_text()
