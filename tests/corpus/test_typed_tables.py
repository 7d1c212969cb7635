"""Tables as people type them, and as other programs export them."""

import datetime

import pytest

from benchmarks.corpus_forms import write_rows
from espnet_geo.corpus.provenance import read_provenance
from espnet_geo.corpus.split import refuse_leaks
from espnet_geo.errors import InputError
from espnet_geo.formats import kaldi
from tests.helpers import geo, read_corpus, write_audio

SIX = "dat was toen een ander huis"


@pytest.fixture
def read(tmp_path):
    for name in ("a.wav", "b.wav"):
        write_audio(tmp_path / name, 100, rate=1000)

    def manifest(header, *rows, encoding="utf-8", **options):
        (tmp_path / "m.csv").write_text("\n".join([header, *rows, ""]), encoding=encoding)
        return read_corpus(tmp_path / "m.csv", **options)

    return manifest


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("lat;lon", "51°03' NB;3°43,2' OL"),
        ("lat;lon", "51.05, 3.72;"),
        ("Coördinaten", "51,05 3,72"),
        ("GPS", "51°03'N 3°43'12\"E"),
        ("Lat, Long", "51.05,3.72"),
        ("location", "51.05, 3.72"),
        ("WKT", "POINT(3.72 51.05)"),
        ("decimalLatitude;decimalLongitude", "51.05;3.72"),
    ],
)
def test_coordinates_are_read_from_one_cell_or_two(read, headings, cells):
    [turn] = read(f"audio;text;speaker;{headings}", f"a.wav;ja;s;{cells}")
    assert turn.place == pytest.approx((51.05, 3.72))


@pytest.mark.parametrize("headings", ["lat,lon", "X,Y", "RD_x,RD_y", "Easting,Northing"])
def test_metres_are_refused_as_projected_coordinates(read, tmp_path, headings):
    with pytest.raises(InputError, match="projected coordinates"):
        read(f"audio,text,speaker,{headings}", "a.wav,ja,s,104000,194000")
    (tmp_path / "places.csv").write_text(f"place,{headings}\nGent,104000,194000\n")
    with pytest.raises(InputError, match="projected coordinates"):
        read("audio,text,speaker,place", "a.wav,ja,s,Gent")


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Begin Time - ss.msec;End Time - ss.msec", "83.5;87"),
        ("Begin Time - hh:mm:ss.ms;End Time - hh:mm:ss.ms", "00:01:23.500;00:01:27.000"),
        ("Begin Time - msec;End Time - msec;Duration - msec", "83500;87000;3500"),
        (
            "Begin Time - msec;Begin Time - ss.msec;End Time - msec;End Time - ss.msec",
            "83500;83.5;87000;87",
        ),
        ("Begin Time - ss.msec;Duration - ss.msec", "83.5;3.5"),
        ("start_ms;end_ms", "83,500;87,000"),
        ("Onset;Offset", "83,5;87"),
        ("offset;duration", "83.5;3.5"),
        ("From;To", "1m23.5s;1m27s"),
        ("xmin;xmax", "83.5;87"),
    ],
)
def test_times_are_read_under_the_usual_headings(read, headings, cells):
    [turn] = read(f"audio;text;speaker;{headings}", f"a.wav;{SIX};s;{cells}")
    assert (turn.start, turn.end) == (83.5, 87)


@pytest.mark.parametrize("second", ["a.wav", "b.wav"])
@pytest.mark.parametrize(
    ("headings", "first_cells", "second_cells"),
    [
        ("van;tot", "1;5", "6;9"),
        ("Anfang;Ende", "0:01;0:05", "0:06;0:09"),
        ("начало;конец", "1,5;5", "6;9,5"),
        ("t1;t2", "1.25;5.25", "6.25;9.25"),
        ("fragment", "0:01-0:05", "0:06-0:09"),
        ("start (samples);end (samples)", "16000;80000", "96000;144000"),
        ("Begin Time - PAL;End Time - PAL", "00:00:01:12;00:00:05:00", "00:00:06:00;00:00:09:00"),
    ],
)
def test_times_under_unknown_headings_are_refused_by_name(
    read, second, headings, first_cells, second_cells
):
    rows = f"a.wav;ja;s;{first_cells}", f"{second};nee;s;{second_cells}"
    with pytest.raises(InputError, match="may hold times") as refusal:
        read(f"audio;text;speaker;{headings}", *rows)
    assert all(repr(heading) in str(refusal.value) for heading in headings.split(";"))


def test_other_numbers_are_no_times_and_the_report_lists_their_columns(read, tmp_path):
    rows = "a.wav,ja,s,71,1970,14:30", "b.wav,nee,t,64,1971,09:15"
    assert [turn.end for turn in read("audio,text,speaker,age,year,hour", *rows)] == [100, 100]
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "out")
    assert read_provenance(tmp_path / "out").choices["columns not read"] == "age, year, hour"


@pytest.mark.parametrize(
    ("start", "end", "notation"),
    [
        ("1.23", "1.27", "minutes and seconds"),
        ("1,23", "1,27", "minutes and seconds"),
        (0.0576, 0.0604, "minutes and seconds"),
        ("01:23:00", "01:27:00", "hours and minutes"),
        ("0:01:00", "0:02:00", "hours and minutes"),
        (datetime.time(1, 23), datetime.time(1, 27), "hours and minutes"),
        (
            datetime.timedelta(hours=25, minutes=3),
            datetime.timedelta(hours=25, minutes=7),
            "hours and",
        ),
        ("1:23:00 AM", "1:27:00 AM", "time of day"),
        (datetime.date(2027, 1, 23), datetime.date(2027, 1, 27), "for a date"),
    ],
)
def test_times_in_another_notation_are_refused_naming_it(read, tmp_path, start, end, notation):
    rows = [("audio", "text", "speaker", "start", "end"), ("a.wav", SIX, "s", start, end)]
    with pytest.raises(InputError, match=rf"m\.xlsx:2: .*{notation}"):
        read_corpus(write_rows(tmp_path / "m.xlsx", rows))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("audio,text,speaker,lat,lon,region,remark", "a.wav,een,anna,51,05,3,72"),
        ("audio,text,speaker,lat,lon,region,remark", "a.wav,een,anna,51,21,3,22"),
        ("audio,text,speaker,lat,lon,region", "a.wav,een,anna,51.05,3,72"),
        ("audio,text,speaker,lat,lon,age,born", "a.wav,een,anna,-33,92,18,42"),
        ("audio,text,speaker,lat,lon,start,end", "a.wav,een,anna,51,05,3,72"),
        ("audio,text,speaker,start,end,note,remark", "a.wav,een,anna,1,5,3,25"),
        ("audio,speaker,text,remark", "a.wav,anna,ja, dat is zo"),
        ("audio,text,speaker,remark", "a.wav,ja, zeker,anna"),
    ],
)
def test_a_comma_that_has_split_a_cell_is_refused(read, header, row):
    with pytest.raises(InputError, match=r"m\.csv:2: .*comma"):
        read(header, row)


def test_whole_numbers_beside_other_numbers_are_read_where_other_rows_tell(read):
    rows = "a.wav,ja,s,51,4,71", "b.wav,nee,t,51.05,3.72,64"
    assert [t.place for t in read("audio,text,speaker,lat,lon,age", *rows)] == [
        (51, 4),
        (51.05, 3.72),
    ]


@pytest.mark.parametrize("other", ["anna", "ANNA", " Anna\u00a0", "An\u200bna"])
def test_letter_case_makes_no_other_speaker(read, other):
    turns = read("audio;text;speaker", "a.wav;ja;Anna", f"b.wav;nee;{other}")
    assert [turn.speaker for turn in turns] == ["Anna", "Anna"]


@pytest.mark.parametrize(
    "names",
    [("José", "Jose"), ("Anna-Marie", "Anna Marie"), ("spk01", "spk1"), ("J. Maes", "J Maes")],
)
def test_names_that_barely_differ_are_refused(read, names):
    with pytest.raises(InputError, match="may be one person"):
        read("audio;text;speaker", f"a.wav;ja;{names[0]}", f"b.wav;nee;{names[1]}")


def test_a_number_that_lost_its_zero_cannot_cross_the_split(read):
    one, other = read("audio;text;speaker", "a.wav;ja;07", "b.wav;nee;7")
    with pytest.raises(InputError, match="in both train and test"):
        refuse_leaks({"train": [one], "test": [other]})


@pytest.mark.parametrize("again", ["a.wav;Ja.;s;1;2", "./a.wav;ja;S;1,0;0:02", "A.WAV;ja;s;1;2"])
def test_a_repeated_row_counts_once_and_is_listed(read, tmp_path, again):
    read("audio;text;speaker;start;end", "a.wav;Ja.;s;1;2", "a.wav;Ja.;s;3;4", again)
    geo("prepare", tmp_path / "m.csv", "--output_dir", tmp_path / "out")
    assert [turn.start for turn in kaldi.read_directory(tmp_path / "out")] == [1, 3]
    assert read_provenance(tmp_path / "out").dropped["repeated turn"][0] == 1


def test_two_texts_for_one_stretch_are_refused(read):
    with pytest.raises(InputError, match=r"m\.csv:3: .*m\.csv:2 describes the same speech"):
        read("audio;text;speaker;start;end", "a.wav;ja;s;1;2", "a.wav;nee;s;1;2")


@pytest.mark.parametrize(
    ("heading", "cell", "meant"),
    [
        ("regoin", "West", "region"),
        ("Spilt", "test", "split"),
        ("chanel", "1", "channel"),
        ("role", "Interviwer", "interviewer"),
    ],
)
def test_a_misspelt_heading_or_role_is_refused_with_the_nearest(read, heading, cell, meant):
    with pytest.raises(InputError, match=f"did you mean '{meant}'"):
        read(f"audio,text,speaker,{heading}", f"a.wav,ja,s,{cell}")


@pytest.mark.parametrize(
    "table", ["speaker,role\nBret,interviewer", "recording,role\nbb,interviewer"]
)
def test_a_misspelt_name_in_the_table_of_speakers_is_refused(read, tmp_path, table):
    (tmp_path / "who.csv").write_text(table)
    with pytest.raises(InputError, match=r"who\.csv:2: .*did you mean '(bert|b)'"):
        read("audio,text,speaker", "a.wav,ja,Anna", "b.wav,en,Bert", speakers=tmp_path / "who.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("привет", "cp1251"),
        ("καλημέρα", "cp1253"),
        ("było", "cp1250"),
        ("idée", "mac_roman"),
        ("你好世界", "gbk"),
    ],
)
def test_another_code_page_is_refused(read, text, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read("audio,text,speaker", f"a.wav,{text},s", encoding=encoding)


@pytest.mark.parametrize(
    ("headings", "cells", "message"),
    [
        ("start;end", ";9", "has no start"),
        ("start_ms;end_ms", "83.000;87.500", "whole milliseconds"),
    ],
)
def test_a_time_that_could_mean_two_things_is_refused(read, headings, cells, message):
    with pytest.raises(InputError, match=rf"^\S*m\.csv:3: .*{message}"):
        read(
            f"audio;text;speaker;{headings}",
            "a.wav;ja;s;1000;2000" if "ms" in headings else "a.wav;ja;s;1;2",
            f"a.wav;nee;s;{cells}",
        )
