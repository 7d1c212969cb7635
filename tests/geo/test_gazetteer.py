import numpy as np
import pytest
from geopy.distance import great_circle
from matplotlib.figure import Figure

from espnet_geo.bin import cli, flags
from espnet_geo.errors import InputError
from espnet_geo.geo import gazetteer
from espnet_geo.geo.outlines import lines_around
from espnet_geo.geo.places import Place, distances_km
from espnet_geo.reports.maps import Map
from tests.helpers import FLANDERS, read_corpus, write_audio

GENT = (51.05, 3.72)


@pytest.mark.parametrize(
    "given", ["Gent", " gent ", "GENT,be", "Ghent, Belgium", "Gand, BEL", "51.05, 3.72", GENT]
)
def test_a_town_is_found_as_people_write_it(given):
    assert gazetteer.place_given(given) == pytest.approx(GENT, abs=0.01)


@pytest.mark.parametrize("name", ["Bergen", "Paris", "Springfield", "Ghent", "Laren, NL"])
def test_an_ambiguous_name_is_refused_with_names_that_are_not(name):
    with pytest.raises(InputError, match="may be several towns") as refusal:
        gazetteer.place_given(name)
    offered = str(refusal.value).split("'")[3::2]
    assert len({gazetteer.place_given(own) for own in offered}) == len(offered) > 1


def test_a_town_out_of_a_models_reach_makes_no_name_ambiguous():
    assert gazetteer.place_given("Ghent", FLANDERS) == pytest.approx(GENT, abs=0.01)
    with pytest.raises(InputError, match=r"Mons, BE.*Bergen, NL"):
        gazetteer.place_given("Bergen", FLANDERS)
    with pytest.raises(InputError, match="did you mean 'Kortrijk'"):
        gazetteer.place_given("Kortryck", FLANDERS)


def test_the_nearest_town_is_the_nearest_of_all():
    towns, rng = gazetteer.towns_around(Place(0, 0), 90, 180), np.random.default_rng(0)
    everywhere = np.array([town.place for town in towns])
    drawn = [*rng.uniform((-90, -180), (90, 180), (3, 2)).tolist(), (-16.8, 179.99), (89, 0), GENT]
    for place in (Place(*pair) for pair in drawn):
        nearest = towns[distances_km(everywhere, [place]).argmin()]
        assert gazetteer.near(place).startswith(str(nearest))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["Gent"], ["Gent"]),
        (["Bergen, NL"], ["Bergen, NL"]),
        (["51.05,3.72"], ["51.05,3.72"]),
        (["-33.9", "-70.6"], ["-33.9", "-70.6"]),
        (["51°03'N", "3°43'E"], ["51°03'N", "3°43'E"]),
        (["51°03' NB", "3°43' OL"], ["51°03' NB", "3°43' OL"]),
    ],
)
@pytest.mark.parametrize("audio", ["a.wav", "1.wav", "2024"])
def test_the_flag_takes_a_town_or_degrees_and_leaves_the_audio(typed, expected, audio):
    argv = ["transcribe", "--place", *typed, audio, "--model", "m", "--output_dir", "o"]
    args = cli.get_parser().parse_args(flags.joined_places(argv))
    assert (args.place, [*map(str, args.audio)]) == (expected, [audio])


def corpus_in(tmp_path, *towns):
    rows = (f'{write_audio(tmp_path / f"{n}.wav").name},ja,s{n},"{t}"' for n, t in enumerate(towns))
    (tmp_path / "m.csv").write_text("\n".join(["audio,text,speaker,place", *rows]))
    return read_corpus(tmp_path / "m.csv")


def test_a_corpus_may_name_its_places(tmp_path):
    turns = corpus_in(tmp_path, "Ghent", "Ieper", "Leuven", "Kortrijk", "Suva, FJ")
    assert turns[0].place == pytest.approx(GENT, abs=0.01)
    assert turns[4].place == pytest.approx((-18.1, 178.4), abs=0.1)
    assert [turn.place for turn in corpus_in(tmp_path, "Onbekendegem", "Bergen")] == [None, None]


@pytest.mark.parametrize(
    ("town", "message"),
    [
        ("Bergen", "several towns"),
        ("Onbekendegem", "no town"),
        ("Windesheim", "far from the other"),
    ],
)
def test_a_name_that_may_be_of_another_village_is_refused(tmp_path, town, message):
    with pytest.raises(InputError, match=f"m.csv:6: .*{message}"):
        corpus_in(tmp_path, "Gent", "Aalter", "Deinze", "Eeklo", town)


def test_a_map_across_the_date_line_has_its_coasts_and_round_circles():
    area = Map([Place(-18, 177), Place(-17, -178)], {})
    shores = lines_around("gshhs", Place(area.bounds.lat, area.bounds.lon), 2, 3)
    lons = np.concatenate([line[:, 0] for _, line in shores]) - area.bounds.lon
    assert -4 < lons.min() < -1.5 < 1.5 < lons.max() < 4
    area.draw(axes := Figure().add_subplot())
    area.shade_circle(axes, middle := Place(-17.5, 179.9), 40, "red")
    xs, ys = axes.collections[-1].get_paths()[0].vertices[:-1].T
    assert xs.min() < area.xy([middle])[0, 0] < xs.max()
    assert [great_circle(middle, at).km for at in zip(ys, xs, strict=True)] == pytest.approx(
        [40] * len(xs), abs=0.5
    )
