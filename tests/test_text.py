from random import Random

import pytest

from espnet_geo.text import NORMALISERS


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


@pytest.mark.parametrize("name", NORMALISERS)
def test_normalising_twice_changes_nothing(name):
    """References are normalised when they are read, and again when they are scored."""
    rng, normalise = Random(0), NORMALISERS[name]
    parts = [*"aEİß '-.#<>[]():\u0301\u2018\u2019\u00ad\u00b7\u037e", "xxx", "<unk>", "goed"]
    for _ in range(5000):
        once = normalise("".join(rng.choices(parts, k=8)))
        assert normalise(once) == once
