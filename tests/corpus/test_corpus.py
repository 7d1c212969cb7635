import os
import re
import shlex
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from espnet2.fileio.sound_scp import SoundScpReader
from geopy.distance import great_circle

from espnet_geo.corpus.speech import waveforms
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from tests.helpers import geo, read_corpus, refusal, write_audio, write_tables

MANIFEST = """\
audio,text,speaker,lat,lon,region,start,end
a.wav,één huis,1,51.05,3.72,Oost-Vlaams,0,1.5
a.wav,'t is,13,51.21,3.22,West Vlaams,1.5,
"""


def read_manifest(tmp_path, text):
    write_audio(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_corpus(tmp_path / "m.csv")


def kaldi_dir(tmp_path, **changes):
    tables = {
        "wav_scp": f"r {write_audio(tmp_path / 'r.wav')}\n",
        "segments": "1-a r 0 1\n13-a r 1 2\n",
        "text": "1-a ja\n13-a nee\n",
        "utt2spk": "1-a 1\n13-a 13\n",
        "utt2coords": "13-a 51.21 3.22\n1-a 51.05 3.72\n",
    }
    return write_tables(tmp_path / "in", **(tables | changes))


def read_kaldi(tmp_path, **changes):
    return read_corpus(kaldi_dir(tmp_path, **changes))


def test_a_manifest_is_read(tmp_path):
    rows = [
        (u.text, u.speaker, u.place, u.region, u.start, u.end)
        for u in read_manifest(tmp_path, MANIFEST)
    ]
    assert rows == [
        ("één huis", "1", (51.05, 3.72), "Oost-Vlaams", 0, 1.5),
        ("'t is", "13", (51.21, 3.22), "West Vlaams", 1.5, 2),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        unicodedata.normalize("NFD", MANIFEST).replace(" ", "\N{NO-BREAK SPACE}"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", "\t").replace("één", '"één"'),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        MANIFEST.replace(",", "|").replace("\n", "\r"),
        MANIFEST.replace("'", "\u2019").encode("cp1252"),
        MANIFEST.replace("start,end", "offset,duration"),
        "sep=;\n" + MANIFEST.replace(",", ";"),
        "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in MANIFEST.splitlines()),
        MANIFEST.replace("a.wav", ".\\A.WAV").replace("één huis", "Één huis!"),
        MANIFEST.replace("1.5", "00:00:01.500").replace("51.05,3.72", "51°03'N,3.72° E"),
        "\n".join(MANIFEST.splitlines()[index] for index in (0, 2, 0, 1)),
        MANIFEST.replace(",", ";").replace(".", ",").replace("a,wav", "a.wav"),
        MANIFEST.replace("lat,lon", "Latitude ,LONGITUDE"),
        "Fieldwork, 1970\n\n" + MANIFEST + ",,,,\n\n",
    ],
)
def test_a_manifest_as_people_save_it_reads_as_a_clean_one(tmp_path, saved):
    assert read_manifest(tmp_path, saved) == read_manifest(tmp_path, MANIFEST)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANIFEST.encode("utf-16-le"), r"m\.csv: is not text in a known encoding"),
        (MANIFEST.replace("één huis", '"één').replace("'t is", 'is"'), r"m\.csv:2: .*runs on"),
        (MANIFEST.replace("één huis", "#NAME?"), r"m\.csv:2: .*spreadsheet error"),
        (MANIFEST.replace("start,end", "Start (ms),End (ms)"), r"m\.csv:2: .*too short for"),
        (MANIFEST.replace("51.21,3.22", "0,0"), r"m\.csv:3: .*ocean"),
        (MANIFEST.replace("end\n", "until\n"), r"m\.csv:1: the header lacks end"),
        (MANIFEST.replace("lon,", "x,"), r"m\.csv:1: the header lacks lon"),
        (MANIFEST.replace("51.21", ""), r"m\.csv:3: latitude is ''"),
        (MANIFEST.replace("één", "ja, één"), r"m\.csv:2: more cells than columns"),
        (MANIFEST.replace("één", '"één'), r"m\.csv:2: .*quotes"),
        (MANIFEST.replace("a.wav,'t", "b.wav,'t"), r"m\.csv:3: .*no audio file"),
        (MANIFEST + "a.wav,ja,2,3.72,51.05\n", r"m\.csv:4: .*swap it to `51\.05 3\.72`"),
        (MANIFEST.replace(",1,", ",a b,").replace(",13,", ",a_b,"), "may be one person"),
    ],
)
def test_a_bad_manifest_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path, text)


@pytest.mark.parametrize("name", ["a b.wav", "it's.wav", "$(touch ran).wav", "touch ran |"])
def test_a_manifests_file_name_is_never_a_command(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / name)
    (tmp_path / "m.tsv").write_text(f"audio\ttext\tspeaker\tlat\tlon\n{name}\tja\ts\t51\t4\n")
    geo("prepare", "m.tsv", "--output_dir", "out")
    [(_, samples)] = waveforms(kaldi.read_directory(tmp_path / "out"), 16000)
    assert len(samples) == 32000
    assert not (tmp_path / "ran").exists()


def test_other_audio_becomes_16_khz_mono_that_espnet_reads(tmp_path):
    for folder, seconds in (("a", 1), ("b", 30)):
        write_audio(tmp_path / folder / "int1.wav", seconds, rate=44100, channels=2)
    manifest = "audio,text,speaker,lat,lon\na/int1.wav,ja,s,51,4\nb/int1.wav,ja,s,51,4\n"
    (tmp_path / "m.csv").write_text(manifest)
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "out")
    reader = SoundScpReader(tmp_path / "out" / "wav.scp")
    for key, seconds in zip(reader.keys(), (1, 30), strict=True):
        rate, samples = reader[key]
        tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(seconds * 16000) / 16000)
        assert rate == 16000
        np.testing.assert_allclose(samples[200:-200], tone[200:-200], atol=1e-3)


def test_kaldi_tables_are_joined_by_id_and_survive_writing(tmp_path):
    utterances = read_kaldi(tmp_path)
    assert {u.speaker: u.place for u in utterances} == {"1": (51.05, 3.72), "13": (51.21, 3.22)}
    kaldi.write_directory(tmp_path / "out", utterances)
    assert kaldi.read_directory(tmp_path / "out") == utterances


def test_segment_ends_are_clipped_or_run_to_the_end(tmp_path):
    assert [u.end for u in read_kaldi(tmp_path, segments="1-a r 0 2.005\n13-a r 1 -1\n")] == [2, 2]


def test_all_problems_come_in_one_report(tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)segments:1.*starts and ends.*segments:2.*runs to 62"
    ):
        read_kaldi(tmp_path, segments="1-a r 1 1\n13-a r 1 62\n")


@pytest.mark.parametrize("line", ["", "1-a nan 3", "1-a 91 3", "1-a 51"])
def test_a_missing_or_bad_place_is_refused_by_id(tmp_path, line):
    with pytest.raises(InputError, match=r"1-a: .*utt2coords"):
        read_kaldi(tmp_path, utt2coords=f"13-a 51 3\n{line}\n")


def test_places_follow_perturbed_and_filtered_utterances(tmp_path):
    [utterance] = read_kaldi(tmp_path, segments="sp0.9-13-a r 0 1\n", utt2region="13-a West\n")
    assert (utterance.place, utterance.region) == ((51.21, 3.22), "West")


def test_a_pipe_is_run_and_its_failure_named(tmp_path):
    path = shlex.quote(str(write_audio(tmp_path / "x y.wav")))
    read = waveforms(read_kaldi(tmp_path, wav_scp=f"r cat {path} |\n"), 16000)
    assert [len(samples) for _, samples in read] == [16000, 16000]
    with pytest.raises(InputError, match="failed with status 1"):
        read_kaldi(tmp_path, wav_scp="r false |\n")


def test_prepare_never_overwrites_its_source(tmp_path):
    source = kaldi_dir(tmp_path)
    assert "already holds" in refusal("prepare", source, "--output_dir", source)


def test_faults_of_every_kind_in_one_row_and_past_the_screen_are_all_reported(tmp_path):
    (tmp_path / "m.csv").write_text(MANIFEST + "b.wav,ja,s,91,4,,2,1\n" * 40)
    message = refusal("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "out")
    assert f"all are in {tmp_path}/out/problems.txt" in message
    listed = (tmp_path / "out/problems.txt").read_text()
    for fault in ("m.csv:43: latitude", "m.csv:43: start '2'", "m.csv:4: no audio", "m.csv:2: no"):
        assert fault in listed


def test_a_leak_in_an_own_split_is_refused_even_when_faults_are_skipped(tmp_path):
    rows = "audio,text,speaker,lat,lon,split\na.wav,ja,s,51,4,train\nb.wav,ja,s,51,5,test\n"
    write_audio(tmp_path / "a.wav"), write_audio(tmp_path / "b.wav")
    (tmp_path / "m.csv").write_text(rows)
    with pytest.raises(InputError, match="speaker `s` is in both train and test"):
        read_corpus(tmp_path / "m.csv", skip_faulty=True)


@pytest.mark.slow
def test_the_same_bytes_under_any_locale(tmp_path):
    write_audio(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_text(unicodedata.normalize("NFD", MANIFEST), encoding="utf-8-sig")
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "usual")
    command = ["-m", "espnet_geo.bin.cli", "prepare", "m.csv", "--output_dir", "c"]
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, *command], cwd=tmp_path, env=plain, check=True)
    for path in kaldi.table_files(tmp_path / "usual"):
        assert (tmp_path / "c" / path.name).read_bytes() == path.read_bytes()


def test_scoring_takes_the_normaliser_that_the_corpus_was_prepared_with(tmp_path, capsys):
    write_audio(tmp_path / "a.wav")
    (tmp_path / "m.csv").write_text(MANIFEST)
    (tmp_path / "hyp").write_text("1-000001 Één huis.\n13-000001 't is\n")
    for name, errors in (("gcnd", 0), ("none", 2)):
        geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / name, "--normaliser", name)
        geo("prepare", tmp_path / name, "--output_dir", tmp_path / name / "again")
        geo("score", "--ref", tmp_path / name / "again/text", "--hyp", tmp_path / "hyp")
        assert f"({errors} errors in 4 words)" in capsys.readouterr().out


def test_the_report_gives_true_distances_and_keeps_names_as_text(tmp_path):
    rows = [(-16, 179.9, "train"), (-16.1, -179.9, "train"), (-16.5, 179.5, "test")]
    (tmp_path / "m.csv").write_text(
        "audio,text,speaker,lat,lon,split,region\n"
        + "".join(
            f"{write_audio(tmp_path / f'{n}.wav', 3.6)},ja,{n},{lat},{lon},{part},=1+1|<b>$^$\n"
            for n, (lat, lon, part) in enumerate(rows)
        )
    )
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "out")
    report = (tmp_path / "out/report/REPORT.md").read_text()
    a, b, c = (row[:2] for row in rows)
    assert re.search(rf"Spacing.*\| +{great_circle(a, b).km:.1f} ", report)
    assert re.search(rf"Coverage: test.*\| +{great_circle(c, a).km:.1f} ", report)
    assert r"=1+1\|\<b>\$^\$" in report
    assert "'=1+1|<b>$^$,train,0.002,2,2,2" in (tmp_path / "out/report/amounts.csv").read_text()
    assert (tmp_path / "out/report/map.png").read_bytes().startswith(b"\x89PNG")
