from random import Random

import pytest

from espnet_geo.errors import InputError
from espnet_geo.geo.notation import parse_place

GHENT = (51 + 3 / 60 + 12 / 3600, 3 + 43 / 60)


@pytest.mark.parametrize(
    ("lat", "lon", "expected"),
    [
        ("51°30'", "-0°07'", (51.5, -7 / 60)),
        ("\u22120° 30\u2032", "\u20130°0'36\"", (-0.5, -0.01)),
        ("0°30'S", "0°07'W", (-0.5, -7 / 60)),
        ("51°03' NB", "3°43' OL", (51.05, GHENT[1])),
        ("51°03' N.B.", "3°43' O", (51.05, GHENT[1])),
        ("5°30' ZB", "55°10' WL", (-5.5, -55 - 1 / 6)),
        ("51°03\u201912\u201dN", "3º43\u00b4E", GHENT),
        ("N 51° 03' 12''", "E003°43.000'", GHENT),
        ("51 03 12 north", "3:43:00 East", GHENT),
        ("51,05° Nord", "3,72° Ouest", (51.05, -3.72)),
        ("5.105E+01", "+3.72", (51.05, 3.72)),
        ("\uff15\uff11.\uff10\uff15", "3.72", (51.05, 3.72)),
        ("51.05,", "3.72", (51.05, 3.72)),
        (1e-05, -0.0, (1e-05, 0)),
    ],
)
def test_each_notation_is_read(lat, lon, expected):
    assert parse_place(lat, lon) == pytest.approx(expected)


@pytest.mark.parametrize(
    "cell",
    [
        "51.05, 3.72",
        "51.05,3.72",
        "51,05; 3,72",
        "51,05 3,72",
        "51,05, 3,72",
        "(51.05 / 3.72)",
        "51°03'N 3°43'12\"E",
        "51.05N3.72E",
        "POINT (3.72 51.05)",
        "geo:51.05,3.72",
    ],
)
def test_both_may_stand_in_one_cell(cell):
    assert parse_place(cell, "") == pytest.approx((51.05, 3.72))


@pytest.mark.parametrize(
    ("lat", "lon", "message"),
    [
        ("40°25'N", "3°42'O", "O is east in Dutch"),
        ("40°25'N, 3°42'O", "", "O is east in Dutch"),
        ("48.39", "O 4.48", "O is east in Dutch"),
        ("194000", "104000", "projected"),
        ("487.000,5", "121.000,0", "projected"),
        ("5 655 000", "550 000", "projected"),
        ("194000 m", "104000 m", "projected"),
        ("155000; 463000", "", "projected"),
        ("51,05", "", "not one latitude and one longitude"),
        ("51 03", "", "not one latitude and one longitude"),
        ("51,05,4", "", "not one latitude and one longitude"),
        ("51.05, 3.72, 12.0", "", "not one latitude and one longitude"),
        ("51°73'N", "3", "latitude"),
        ("51.5°30'", "3", "latitude"),
        ("-51°03'S", "3", "latitude"),
        ("51.05 or so", "3", "latitude"),
        ("5_1", "3", "latitude"),
        ("51.03.12", "3", "latitude"),
        ("51", "3°43'N", "longitude"),
        ("51", "0043E", "longitude"),
    ],
)
def test_what_is_not_read_in_full_is_refused_with_its_cause(lat, lon, message):
    with pytest.raises(InputError, match=message):
        parse_place(lat, lon)


def written(rng, limit, letters):
    """A random angle in a random notation, and its value."""
    degrees = rng.choice([0, rng.randrange(limit)])
    parts = [degrees, *(rng.randrange(60) for _ in range(rng.randrange(3)))]
    parts[-1] += rng.randrange(1, 1000) / 1000
    value, is_negative = sum(p / 60**n for n, p in enumerate(parts)), rng.random() < 0.5
    numbers = [f"{part:02d}" if n else str(part) for n, part in enumerate(parts[:-1])]
    numbers.append(f"{parts[-1]:.3f}".replace(".", rng.choice(".,")))
    marks = rng.choice(["°'\"", "º\u2019\u201d", "°\u2032\u2033", ["° ", "' ", "''"], "::", "  "])
    text = "".join(n + m for n, m in zip(numbers, [*marks, ""], strict=False)).strip(": ")
    letter, sign = letters[is_negative], rng.choice("-\u2212") if is_negative else ""
    text = rng.choice([sign + text, text + letter, f"{text} {letter}", f"{letter} {text}"])
    return text, -value if is_negative else value


def test_any_supported_notation_reads_back_to_its_value_or_is_refused():
    rng, refused = Random(0), 0
    for _ in range(3000):
        lat, north = written(rng, 89, rng.choice(["NS", ("NB", "ZB"), ("north", "south")]))
        lon, east = written(rng, 179, rng.choice(["EW", ("OL", "WL"), ("east", "west")]))
        assert parse_place(lat, lon) == pytest.approx((north, east), abs=1e-9), (lat, lon)
        cell = lat + rng.choice([", ", "; ", " ", ",", "/"]) + lon
        try:
            assert parse_place(cell, "") == pytest.approx((north, east), abs=1e-9), cell
        except InputError:
            refused += 1
    assert refused < 100
