# ruff: noqa: RUF001
from random import Random

import pytest

from benchmarks.corpus_forms import write_rows
from espnet_geo.formats import kaldi
from espnet_geo.normalisers import NORMALISERS, normaliser_for, normaliser_named
from espnet_geo.scoring.word_errors import References
from espnet_geo.text import clean_text
from tests.helpers import geo, write_audio, write_tables


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Één huis, 't is Oost-Vlaams.", "één huis 't is oost-vlaams"),
        ("\u2019s avonds zo\u2019n auto\u2019s", "'s avonds zo'n auto's"),
        ("\u2018t is \u2018goed\u2019 - \u201cja\u201d", "'t is goed ja"),
        ("k#weet#et k\u00b7weet k\u21aaweet", "k weet et k weet k weet"),
        ("ggg ja xxx. ??? XXX nee", "ja nee"),
        ("da(t) (e)n (ja) ((lacht hard)) ma:n zei: nee", "dat en ja ma:n zei nee"),
        ("da... dat ...was uh mm-hu", "da dat was uh mm-hu"),
        ("[lacht] ja <spk> <.> <unk> [maar ja]", "ja <unk> maar ja"),
        ("zach\u00adte\u200b g\x00 ʃap", "zachte g ʃap"),
    ],
)
def test_gcnds_marks_go_and_words_stay(written, expected):
    assert NORMALISERS["gcnd"](written) == expected


def test_the_other_normalisers_keep_more():
    assert NORMALISERS["basic"]("Col\u00b7legi, xxx!") == "col\u00b7legi xxx"
    assert NORMALISERS["none"](" E:n  ?a ") == "E:n ?a"


@pytest.mark.parametrize("name", [*NORMALISERS, "letters+?:", "letters+.A"])
def test_normalising_twice_changes_nothing(name):
    """References are normalised when they are read, and again when they are scored."""
    rng, normalise = Random(0), normaliser_named(name)
    parts = [*"aEİß '-.#<>[]()?:\u0301\u2018\u2019\u00ad\u00b7\u037e", "xxx", "<unk>", "goed"]
    for _ in range(5000):
        once = normalise("".join(rng.choices(parts, k=8)))
        assert normalise(once) == once


def by_default(*texts):
    return list(map(normaliser_named(normaliser_for(texts)), texts))


@pytest.mark.parametrize(
    "text",
    [
        "ma?a ba? ka:",
        "col·legi",
        "ˈkaː.tə ˌhœy̯s t͡ʃʰa˥˩ kʼa ǃxóõ ǁʔã",
        "k{t b@\"tEr s\\i: DIs",
        "!ai !gâi ha",
        "ggg xxx ja",
        "བོད་སྐད",
        "צה״ל ג׳ירפה",
        "می\u200cخواهم",
        "हिन्दी ภาษาไทย 你好 ᏣᎳᎩ".lower(),
        "les‿amis \uf1bc \U00010d70",
    ],
)  # fmt: skip
def test_letters_of_any_script_stay(text):
    assert by_default(text) == [clean_text(text)]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[kaːt] [ɦœys] is", "kaːt ɦœys is"),
        ("/kat/ <aa> [kat] ((of zo)) k[a]t da(t)", "kat aa kat of zo kat dat"),
        ("Hoe gaat het? Hij zei: “Goed!” [lacht] <noise>", "hoe gaat het hij zei goed"),
        ("Ma:n, wa zei ge?", "ma:n wa zei ge"),
        ("¿Qué? Ինչպե՞ս ես։ 你好，世界！", "qué ինչպես ես 你好 世界"),
    ],
)  # fmt: skip
def test_punctuation_and_notes_on_noise_go(written, expected):
    assert by_default(written) == [expected]


def test_a_corpus_shows_which_marks_are_its_letters():
    assert by_default("ma?a ta?o", "ba? ka:") == ["ma?a ta?o", "ba? ka:"]
    assert by_default(*["Wat? Ja."] * 200, "wat?ja")[0] == "wat ja"


def prepared(tmp_path, texts, *flags):
    rows = [(write_audio(tmp_path / f"{n}.wav"), text, "s") for n, text in enumerate(texts)]
    manifest = write_rows(tmp_path / "m.csv", [("audio", "text", "speaker"), *rows])
    geo("prepare", manifest, "--output_dir", tmp_path / "out", *flags)
    return list(kaldi.read_texts(tmp_path / "out/text").values())


def test_the_report_counts_what_was_removed_and_scoring_keeps_the_choice(tmp_path, capsys):
    texts = ["[kaːt] [ɦœys] is.", "ma?a ba? ka:", "col·legi [lacht]"]
    assert prepared(tmp_path, texts) == ["kaːt ɦœys is", "ma?a ba? ka:", "col·legi"]
    assert "5 of 29 letters, and 7 marks" in (tmp_path / "out/report/REPORT.md").read_text()
    ref = tmp_path / "out/text"
    (tmp_path / "hyp").write_text(ref.read_text().replace("ma?a ba? ka:", "ma?a ba ka:"))
    geo("score", "--ref", ref, "--hyp", tmp_path / "hyp")
    assert "1 errors in 7 words" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["gcnd", "basic"])
def test_a_large_loss_is_refused(tmp_path, name):
    with pytest.raises(SystemExit, match="would remove 80% of the letters, and leave 'is'"):
        prepared(tmp_path, ["[kaːt] [ɦœys] is"], "--normaliser", name)


@pytest.mark.parametrize(
    ("ref", "hyp", "characters"),
    [
        ("我今天去了北京", "我今天去了南京", 7),
        ("你好，世界。", "你好世间", 4),
        ("ありがとう", "ありがとお", 5),
        ("ภาษาไทย", "ภาษา ไทบ", 7),
        ("de kat", "de kit", 6),
    ],
)  # fmt: skip
def test_score_gives_the_character_error_rate_too(tmp_path, capsys, ref, hyp, characters):
    write_tables(tmp_path, ref=f"u {ref}\n", hyp=f"u {hyp}\n")
    geo("score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp")
    assert f"CER {100 / characters:.2f}% (1 errors in {characters} char" in capsys.readouterr().out
    assert References(tmp_path / "ref").telling_rate == ("WER" if ref.isascii() else "CER")
