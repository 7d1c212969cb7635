"""ELAN and Praat files: their times, tiers, speakers and audio."""

from pathlib import Path

import pympi
import pytest

from espnet_geo.errors import InputError
from espnet_geo.formats.readers import read_annotations
from tests.helpers import read_corpus, shared, write_audio

SHORT_GRID = '''File type = "ooTextFile"
Object class = "TextGrid"

0
3
<exists>
2
"TextTier"
"tones"
0
3
1
0.5
"H*"
"IntervalTier"
"words"
0
3
3
0
1e-05
""
1e-05
1.5
"hij zei ""één""
en ging"
1.5
3
"weg"'''


def timed_texts(tier):
    return [(segment.start, segment.end, segment.text) for segment in tier.segments]


def eaf(folder, name="X", tiers=None, media=(), **parts):
    document = pympi.Elan.Eaf()
    for tier, text in (tiers or {"tx": "ja"}).items():
        document.add_tier(tier, part=parts.get(tier))
        document.add_annotation(tier, 500, 1500, text)
    for url, relative, origin in media:
        document.add_linked_file(url, relative, "audio/x-wav", origin)
    (path := folder / f"{name}.eaf").parent.mkdir(parents=True, exist_ok=True)
    document.to_file(path)
    return path


def read(folder, table="recording,lat,lon\nX,51,4\n", **options):
    (folder / "speakers.csv").write_text(table)
    return read_corpus(folder, folder / ".out", **options)


def spans(path):
    [transcript] = read_annotations(path)
    return {tier.name: timed_texts(tier) for tier in transcript.tiers}


def test_a_short_utf16_textgrid_with_a_point_tier_a_newline_and_quotes(tmp_path):
    (path := tmp_path / "X.TextGrid").write_text(SHORT_GRID, encoding="utf-16")
    assert spans(path) == {"words": [(1e-5, 1.5, 'hij zei "één"\nen ging'), (1.5, 3, "weg")]}
    write_audio(tmp_path / "X.wav", 3)
    assert [(turn.text, turn.origin) for turn in read(tmp_path)] == [
        ("hij zei één en ging", f"{path}:25"),
        ("weg", f"{path}:29"),
    ]


@pytest.mark.parametrize("text", [SHORT_GRID[:-11], SHORT_GRID[:95], "", "ooBinaryFile"])
def test_a_textgrid_that_was_cut_short_is_refused(tmp_path, text):
    (tmp_path / "X.TextGrid").write_text(text)
    with pytest.raises(InputError, match=r"X\.TextGrid"):
        spans(tmp_path / "X.TextGrid")


def test_times_come_from_the_parent(tmp_path):
    def aligned(key, first, last, text):
        slots = f'TIME_SLOT_REF1="t{first}" TIME_SLOT_REF2="t{last}"'
        return annotation("ALIGNABLE", key, slots, text)

    def referring(key, parent, text, more=""):
        return annotation("REF", key, f'ANNOTATION_REF="{parent}" {more}', text)

    def annotation(kind, key, attributes, text):
        return (
            f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{key}" {attributes}>'
            f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        )

    times = {1: 1000, 2: None, 3: None, 4: 2000, 5: 2000, 6: 2500, 7: 3000}
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" {f'TIME_VALUE="{ms}"' if ms else ""}/>'
        for n, ms in times.items()
    )
    words = [("w1", 1, 2, "a"), ("w2", 2, 3, "b"), ("w3", 3, 4, "c"), ("w4", 5, 6, "d")]
    subdivided = "".join(aligned(*word) for word in words)
    (path := tmp_path / "X.eaf").write_text(
        f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>"
        f'<TIER TIER_ID="gloss" PARENT_REF="words">{referring("g", "w4", "D")}</TIER>'
        f'<TIER TIER_ID="ref">{aligned("r1", 1, 4, "")}{aligned("r2", 5, 7, "")}</TIER>'
        f'<TIER TIER_ID="tx" PARENT_REF="ref">{referring("x", "r2", "ja")}</TIER>'
        f'<TIER TIER_ID="parts" PARENT_REF="tx">'
        f"{referring('p2', 'x', 'twee', 'PREVIOUS_ANNOTATION="p1"')}{referring('p1', 'x', 'een')}"
        f'</TIER><TIER TIER_ID="words" PARENT_REF="ref">{subdivided}</TIER>'
        f'<TIER TIER_ID="loose">{aligned("l", 2, 3, "los")}</TIER></ANNOTATION_DOCUMENT>'
    )
    assert spans(path) == {
        "gloss": [(2, 2.5, "D")],
        "ref": [],
        "tx": [(2, 3, "ja")],
        "parts": [(2, 3, "een twee")],
        "words": [(1, 2, "a b c"), (2, 2.5, "d")],
        "loose": [],
    }
    write_audio(tmp_path / "X.wav", 3)
    assert len(read(tmp_path, tiers=["tx"])) == 1
    with pytest.raises(InputError, match=r"X\.eaf:1: has no time"):
        read(tmp_path, tiers=["loose"])


@pytest.mark.parametrize(
    ("relative", "audio"),
    [
        ("../sound/X%20Tr1.WAV", "sound/X Tr1.WAV"),
        ("file:..\\sound\\x tr1.wav", "sound/X Tr1.WAV"),
        ("./gone/X-Tr1.WAV", "text/X-Tr1.WAV"),
        (None, "far/off/X-Tr1.flac"),
        (None, "text/X-ELAN.wav"),
    ],
)
def test_audio_is_paired_by_the_link_then_the_stem_and_the_offset_holds(tmp_path, relative, audio):
    eaf(tmp_path, "text/X-ELAN", media=[("file:///C:/Users/an/X-Tr1.WAV", relative, 1000)])
    write_audio(tmp_path / audio, 3)
    if relative:
        write_audio(tmp_path / "text/X-ELAN.wav", 0.1)
    [turn] = read(tmp_path, "file,lat,lon\nX-ELAN.eaf,51,4\n")
    assert (turn.start, turn.end) == (1.5, 2.5)


def test_files_of_one_name_are_two_recordings_with_two_speakers(tmp_path):
    for folder in "ab":
        eaf(tmp_path, f"{folder}/int1")
        write_audio(tmp_path / folder / "int1.wav")
    one, other = read(tmp_path, "recording,lat,lon\na/int1,51,4\nb\\int1.eaf,51,5\n")
    assert [(t.audio.parent.name, t.place.lon) for t in (one, other)] == [("a", 4), ("b", 5)]
    assert one.recording != other.recording
    assert one.speaker != other.speaker
    (tmp_path / "a/int1.wav").unlink()
    with pytest.raises(InputError, match=r"a/int1\.eaf: found no audio"):
        read(tmp_path, "recording,lat,lon\nint1,51,4\n")


def test_tiers_are_listed_where_the_choice_is_not_evident(tmp_path):
    write_audio(tmp_path / "X.wav")
    eaf(tmp_path, tiers={"dialect": "jo", "english": "yes"})
    with pytest.raises(InputError, match=r"'dialect' \(1\), 'english' \(1\); choose with --tiers"):
        read(tmp_path)
    with pytest.raises(InputError, match=r"'dialekt' matches nothing .did you mean 'dialect'"):
        read(tmp_path, tiers=["dialekt", "english"])
    assert [turn.text for turn in read(tmp_path, tiers=["Dia*"])] == ["jo"]
    [turn] = read(tmp_path, "recording,tier,speaker,lat,lon\nX,dialect,An,51,4\n")
    assert (turn.text, turn.speaker) == ("jo", "An")
    eaf(tmp_path, tiers={"tx": "jo", "en": "yes"}, tx="An", en="An")
    with pytest.raises(InputError, match="choose one for An"):
        read(tmp_path)


def test_interviewers_are_left_out_unless_kept(tmp_path):
    write_audio(tmp_path / "X.wav")
    tiers = {"a": "ja", "b": "nee", "Interviewer 1": "en", "c": "zo"}
    eaf(tmp_path, tiers=tiers, a="An", b="Vera", c="Int_VV")
    assert [turn.speaker for turn in read(tmp_path)] == ["An", "Vera"]
    assert [turn.speaker for turn in read(tmp_path, interviewers=["vera"])] == ["An"]
    assert len(read(tmp_path, keep_interviewers=True)) == 4


def test_a_name_is_one_person_in_all_files_and_a_slot_label_is_not(tmp_path):
    for name in ("Gent_1", "Gent_2"):
        write_audio(tmp_path / f"{name}.wav")
        eaf(tmp_path, name, {"Marieke": "ja", "Speaker 1": "nee"})
    (tmp_path / "places.csv").write_text("place,lat,lon\nGent,51.05,3.72\n")
    turns = read_corpus(tmp_path, tiers=["*"])
    assert {t.speaker for t in turns} == {"Marieke", "Gent_1_Speaker_1", "Gent_2_Speaker_1"}
    assert {turn.place for turn in turns} == {(51.05, 3.72)}


def test_a_table_names_the_only_speaker_of_a_file_and_may_not_contradict_itself(tmp_path):
    write_audio(tmp_path / "X.wav")
    eaf(tmp_path)
    assert [t.speaker for t in read(tmp_path, "file,speaker,lat,lon\nX.wav,An,51,4\n")] == ["An"]
    with pytest.raises(InputError, match=r"speakers\.csv:3 gives the lon '5'"):
        read(tmp_path, "recording,lat,lon\nX,51,4\nX,51,5\n")


@pytest.mark.parametrize("declared", ['"ha"', 'SYSTEM "secret.txt"'])
@pytest.mark.parametrize("name", ["X.eaf", "X.folia.xml"])
def test_entities_are_refused(tmp_path, name, declared):
    layers = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for used in ("e0", "e9"):
        doctype = f"<!DOCTYPE a [<!ENTITY e0 {declared}>{layers}]>"
        (tmp_path / name).write_text(f"{doctype}<a>&{used};</a>")
        with pytest.raises(InputError, match="entities"):
            read_annotations(tmp_path / name)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "X.eaf").open("wb") as file:
        file.truncate(201_000_000)
    with pytest.raises(InputError, match="over the limit of 200"):
        read_annotations(tmp_path / "X.eaf")


def test_every_shared_textgrid_reads_as_in_pympi():
    paths = [p for p in shared("annotations").rglob("*.TextGrid") if "newlines" not in p.name]
    assert len(paths) >= 7
    for path in paths:
        tiers = [t for t in pympi.Praat.TextGrid(path).tiers if t.tier_type == "IntervalTier"]
        assert spans(path) == {
            tier.name: [(a, b, text.strip()) for a, b, text in tier.intervals if text.strip()]
            for tier in tiers
        }, path


def test_the_other_shared_annotations():
    folder = shared("annotations")
    for name in ("bobby_words_with_newlines", "bobby_words_with_newlines_longfile"):
        tiers = spans(folder / f"praatIO/{name}.TextGrid")
        assert list(tiers) == ['"word"', "phrase"]
        assert tiers['"word"'][0] == (0.06469123242311078, 0.41156462585, '"""BOBBY"""\nNoun')
        assert [text for *_, text in tiers["phrase"]] == ["BOBBY RIPPED THE LEDGER"]
    theirs = pympi.Elan.Eaf(folder / "phonfieldwork/test.eaf")
    assert spans(folder / "phonfieldwork/test.eaf") == {
        name: [
            (a / 1000, b / 1000, t) for a, b, t in theirs.get_annotation_data_for_tier(name) if t
        ]
        for name in theirs.get_tier_names()
    }
    assert spans(folder / "folia/speech.2.0.0.folia.xml") == {"speech": [(1, 2, "helˈoʊ wɝːld")]}  # noqa: RUF001
    [timed] = read_annotations(folder / "folia/timesegments-speech.2.0.0.folia.xml")
    assert timed_texts(timed.tiers[0]) == [(0, 1.5, "I think I have to go .")]
    assert timed.links[0].path == Path("ithinkihavetogo.mp3")


def test_a_shared_textgrid_with_its_audio(tmp_path):
    (tmp_path / "who.csv").write_text("recording,lat,lon\nmary,51,4\n")
    source = shared("annotations/praatIO/mary.TextGrid")
    turns = read_corpus(source, tmp_path, tiers=["word"], speakers=tmp_path / "who.csv")
    assert [turn.text for turn in turns] == ["mary", "rolled", "the", "barrel"]


def test_a_participant_keeps_their_name_beside_an_interviewer_that_the_table_names(tmp_path):
    write_audio(tmp_path / "X.wav")
    eaf(tmp_path, tiers={"a": "ja", "b": "en"}, a="S01", b="Vera")
    table = "recording,speaker,role,lat,lon\nX,,,51,4\nX,Vera,INV,,\n"
    assert [turn.speaker for turn in read(tmp_path, table)] == ["S01"]


def test_a_tier_of_remarks_is_never_taken_unasked(tmp_path):
    write_audio(tmp_path / "X.wav")
    eaf(tmp_path, tiers={"a": "ja", "comments": "hond blaft"}, a="An", comments="Bo")
    with pytest.raises(InputError, match="choose with --tiers"):
        read(tmp_path)


def test_audio_that_cannot_be_read_is_not_replaced_by_another_villages(tmp_path):
    eaf(tmp_path, "Brugge/X")
    (tmp_path / "Brugge/X.m4a").touch()
    write_audio(tmp_path / "Gent/X.wav")
    with pytest.raises(InputError, match=r"cannot read .*Brugge/X\.m4a"):
        read(tmp_path)
