import csv
import json
from random import Random

import pytest

from espnet_geo.reports.table import ResultTable
from espnet_geo.scoring.word_errors import WordErrors
from tests.helpers import edit_distance, geo, refusal, write_tables


def score(tmp_path, capsys, ref, hyp):
    write_tables(tmp_path, ref=ref, hyp=hyp)
    geo("score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp", "--json")
    return json.loads(capsys.readouterr().out)


def test_errors_agree_with_espnets_edit_distance():
    rng = Random(0)
    for _ in range(300):
        ref, hyp = (rng.choices(["a", "b", "ab", "'t", "t"], k=rng.randrange(12)) for _ in "rh")
        expected = WordErrors(len(ref), edit_distance(ref, hyp))
        assert WordErrors.between(" ".join(ref), " ".join(hyp)) == expected


def test_an_empty_reference_takes_an_insertion_and_an_apostrophe_counts(tmp_path, capsys):
    names = "words", "errors", "wer", "characters", "character_errors", "cer"
    for ref, hyp, figures in (
        ("a\n", "a ja\n", (0, 1, None, 0, 2, None)),
        ("a 't is\n", "a t is\n", (2, 1, 50, 5, 1, 20)),
    ):
        assert score(tmp_path, capsys, ref, hyp) == dict(zip(names, figures, strict=True))


def test_the_way_a_file_was_saved_makes_no_error(tmp_path, capsys):
    hyp = "\ufeffb\tja\r\n\r\na e\u0301e\u0301n\N{NO-BREAK SPACE}huis \r\n"
    assert score(tmp_path, capsys, "a één huis\nb ja\n", hyp)["errors"] == 0


@pytest.mark.parametrize(
    ("hyp", "message"),
    [
        ("a ja\n", "lacks b"),
        ("a ja\nb\nc\n", "c is not in"),
        ("a\nb\nb nee\n", "b is listed twice"),
    ],
)
def test_other_utterances_are_refused(tmp_path, hyp, message):
    write_tables(tmp_path, ref="a ja\nb nee\n", hyp=hyp)
    assert message in refusal("score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp")


def test_a_regions_name_stays_text():
    table = ResultTable(["Region", "WER"], [["=1+1", 1.0], ["<b>", 2.0], ["a|b", 3.0]])
    assert [row[0] for row in csv.reader(table.csv().splitlines())][1:] == ["'=1+1", "<b>", "a|b"]
    assert [line.split()[1] for line in table.markdown().splitlines()[2:]] == [
        "=1+1",
        r"\<b>",
        r"a\|b",
    ]
