"""Manifests as workbooks, and the tables of places and speakers."""

import datetime
import zipfile

import openpyxl
import pytest

from benchmarks.corpus_forms import write_rows
from espnet_geo.errors import InputError
from tests.helpers import read_corpus, write_audio

HEADER = ["Audio", "Text", "Speaker", "Latitude ", "Longitude", "Start (s)", "End"]
PLACES = "name,kloeke,lat,lon,region\nGent,I241p,51.05,3.72,Oost\nBrugge,H036p,51.21,3.22,West\n"


@pytest.fixture
def folder(tmp_path):
    write_audio(tmp_path / "a.wav", 3)
    return tmp_path


def located(folder, place, places=PLACES, **options):
    (folder / "places.csv").write_bytes(places if isinstance(places, bytes) else places.encode())
    rows = [("audio", "text", "speaker", "place"), ("a.wav", "ja", "s", place)]
    [turn] = read_corpus(write_rows(folder / "m.csv", rows), **options)
    return turn.place, turn.region


def test_a_workbook_with_title_numbers_clock_times_and_a_second_sheet(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the fieldwork"])
    book.active["G5"] = "#N/A"
    sheet = book.create_sheet("turns")
    times = datetime.time(0, 0, 1, 250_000), datetime.timedelta(seconds=2)
    for row in (["1970"], [], HEADER, [], ["a.wav", "één", 13, 51.05, "3,72", *times, "remark"]):
        sheet.append(row)
    sheet.insert_cols(1)
    book.save(folder / "m.xlsx")
    [turn] = read_corpus(folder / "m.xlsx")
    assert (turn.text, turn.speaker, turn.place) == ("één", "13", (51.05, 3.72))
    assert (turn.start, turn.end, turn.origin) == (1.25, 2, f"{folder}/m.xlsx:5")
    book.copy_worksheet(sheet)
    book.save(folder / "m.xlsx")
    with pytest.raises(InputError, match="sheets turns and turns Copy look alike"):
        read_corpus(folder / "m.xlsx")


def test_a_workbooks_rows_keep_their_numbers_under_empty_ones(folder):
    write_rows(folder / "m.xlsx", [[], [], HEADER, ["a.wav", "ja", "s", 91, 3]])
    with pytest.raises(InputError, match=r"m\.xlsx:4: latitude is '91'"):
        read_corpus(folder / "m.xlsx")


def test_a_merged_cell_holds_for_all_its_rows(folder):
    book = openpyxl.Workbook()
    for row in (HEADER, ["a.wav", "ja", "s", 51, 4, 0, 1], [None, "nee", None, None, None, 1, 2]):
        book.active.append([None, *row])
    for column in "BDEF":
        book.active.merge_cells(f"{column}2:{column}3")
    book.save(folder / "m.xlsx")
    assert [(t.text, t.place) for t in read_corpus(folder / "m.xlsx")] == [
        ("ja", (51, 4)),
        ("nee", (51, 4)),
    ]


@pytest.mark.parametrize("end", ["#REF!", "=F2+1"])
def test_a_cell_without_a_value_is_not_taken_for_an_empty_one(folder, end):
    write_rows(folder / "m.xlsx", [HEADER, ["a.wav", "ja", "s", 51, 3, 1, end]])
    with pytest.raises(InputError, match="spreadsheet error"):
        read_corpus(folder / "m.xlsx")


def test_workbooks_that_would_swell_are_refused(folder):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save(folder / "m.xlsx")
    with pytest.raises(InputError, match="reaches to XFD1000000"):
        read_corpus(folder / "m.xlsx")
    with zipfile.ZipFile(folder / "m.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>')
    with pytest.raises(InputError, match="entities"):
        read_corpus(folder / "m.xlsx")


@pytest.mark.parametrize("name", ["Gent", " gent", "I241p", "Gent (I241p)"])
def test_a_place_is_looked_up_by_name_or_code(folder, name):
    assert located(folder, name) == ((51.05, 3.72), "Oost")


@pytest.mark.parametrize(
    "saved",
    [
        PLACES.replace(",", ";").replace(".", ",").encode("utf-16"),
        ("Plaatsen in België\n\n" + PLACES.upper().replace("OOST", "Oost")).encode("cp1252"),
        PLACES.replace("name", "Plaats ").replace(",lat,lon", ",Latitude,Longitude") + ",,,,\n",
        PLACES + "Gent,I241p,51.05,3.72,Oost\nNergens,X000p,,,\n",
    ],
)
def test_a_place_table_as_people_save_it(folder, saved):
    assert located(folder, "Gent", saved) == ((51.05, 3.72), "Oost")


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("Gnet", "", r"m\.csv:2: the place 'Gnet' has no coordinates; add it to .*places\.csv"),
        ("Gent (X1)", "", "has no coordinates"),
        ("Gent", "Gent,L068p,51.88,5.97,\n", r"two places, at .*places\.csv:2 and .*places\.csv:4"),
        ("Leeg", "Leeg,,,3,\n", r"m\.csv:2: .*places\.csv:4: latitude is ''"),
        ("", "", r"m\.csv:2: s in a has no place"),
    ],
)
def test_a_place_that_cannot_be_told_is_refused(folder, name, more, message):
    with pytest.raises(InputError, match=message):
        located(folder, name, PLACES + more)


def test_a_table_of_speakers_gives_places_roles_and_sets(folder):
    write_audio(folder / "b.wav")
    rows = [("a.wav", "ja", "An"), ("a.wav", "en", "Vera"), ("b.wav", "nee", "Bo")]
    write_rows(folder / "m.csv", [("audio", "text", "speaker"), *rows])
    (folder / "places.csv").write_text(PLACES)
    (folder / "who.csv").write_text(
        "Speaker;Place;Role;Set\nan;Gent;;Training\nBo;Brugge;informant;test\nVera;;Interviewer;\n"
    )
    turns = read_corpus(folder / "m.csv", speakers=folder / "who.csv")
    assert [(t.speaker, t.region, t.subset) for t in turns] == [
        ("An", "Oost", "train"),
        ("Bo", "West", "test"),
    ]


def test_a_region_has_one_spelling(folder):
    regions = ["Oost>Brabants", "Oost > Brabants", "oost>brabants", "Oost>Brabants"]
    rows = [("a.wav", "ja", "s", 51, 3, region) for region in regions]
    write_rows(folder / "m.csv", [("audio", "text", "speaker", "lat", "lon", "region"), *rows])
    assert {turn.region for turn in read_corpus(folder / "m.csv")} == {"Oost>Brabants"}


@pytest.mark.parametrize(("name", "lon"), [("Ieper_1", 2), ("Bergen_op_Zoom2", 4), ("Bergen-3", 3)])
def test_a_file_is_placed_by_the_longest_start_of_its_name(folder, name, lon):
    table = "id,place,lat,lon\n1,Peer,51,5\n2,Ieper,51,2\n3,Bergen,51,3\n4,Bergen op Zoom,51,4\n"
    (folder / "places.csv").write_text(table)
    rows = [(write_audio(folder / f"{name}.wav"), "ja", who) for who in ("1", "Peer")]
    turns = read_corpus(write_rows(folder / "m.csv", [("audio", "text", "speaker"), *rows]))
    assert {turn.place for turn in turns} == {(51, lon)}


def test_a_speakers_row_may_repeat_or_move_a_place_and_one_that_matches_nobody_is_told(
    folder, caplog
):
    rows = [("a.wav", "ja", who, "Eke", 50.96, 3.64, "Oost") for who in ("An", "Bo")]
    write_rows(
        folder / "m.csv", [("audio", "text", "speaker", "place", "lat", "lon", "region"), *rows]
    )
    (folder / "places.csv").write_text(PLACES)
    (folder / "who.csv").write_text("speaker,place\nAn,Eke\nBo,Brugge\nCarl,Gent\n")
    turns = read_corpus(folder / "m.csv", speakers=folder / "who.csv")
    assert [(t.place, t.region) for t in turns] == [
        ((50.96, 3.64), "Oost"),
        ((51.21, 3.22), "West"),
    ]
    assert "who.csv:4 (Carl)" in caplog.text
    with pytest.raises(InputError, match="'Vera' matches nothing"):
        read_corpus(folder / "m.csv", interviewers=["Vera"])


@pytest.mark.parametrize(
    "unknown",
    [
        {"Y": "51", "X": "4"},
        {"lat_dd": "51.0", "lon_dd": "3.7"},
        {"Koordinaten": "51 4"},
        {"where": "51.05, 3.72"},
        {"north": "51,05", "east": "3,72"},
        {"φ": "51°03'N", "λ": "3°43'E"},
    ],
)
@pytest.mark.parametrize("table", ["manifest", "speakers"])
def test_coordinates_under_unknown_headings_are_refused_by_name(folder, unknown, table):
    tables = {
        "manifest": {"audio": "a.wav", "text": "ja", "speaker": "s"},
        "speakers": {"speaker": "s", "village": "Gent"},
    }
    tables[table] |= unknown
    for name, row in tables.items():
        write_rows(folder / f"{name}.csv", [list(row), list(row.values())])
    with pytest.raises(InputError, match=f"{table}.csv: .* may hold coordinates") as refusal:
        read_corpus(folder / "manifest.csv", speakers=folder / "speakers.csv")
    assert all(repr(heading) in str(refusal.value) for heading in unknown)


def test_other_unknown_columns_leave_a_corpus_without_places(folder):
    row = {"audio": "a.wav", "text": "ja", "speaker": "s", "translation": "yes"}
    row |= {"age": "71", "snr": "12.25", "recorded": "12.03.1970", "gps": ""}
    [turn] = read_corpus(write_rows(folder / "m.csv", [list(row), list(row.values())]))
    assert (turn.text, turn.place) == ("ja", None)
