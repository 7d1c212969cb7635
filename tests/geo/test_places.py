import numpy as np
import pytest

from espnet_geo.errors import InputError
from espnet_geo.geo.bounds import Bounds
from espnet_geo.geo.notation import parse_place
from espnet_geo.geo.places import Place, centre, distance_km
from tests.helpers import FLANDERS


def test_distance_is_the_great_circle():
    assert distance_km(Place(0, 0), Place(90, 0)) == pytest.approx(6371 * np.pi / 2, rel=1e-5)


@pytest.mark.parametrize("latitude", ["", "nan", "inf", "91", "91°3'", "3.7° E", "1,234.5"])
def test_a_bad_coordinate_is_refused(latitude):
    with pytest.raises(InputError, match="latitude"):
        parse_place(latitude, "3.7")


def test_degrees_and_minutes_and_directions_are_read():
    assert parse_place("16°30'S", "3,75° W") == (-16.5, -3.75)


@pytest.mark.parametrize("seed", range(30))
def test_any_places_fit_their_bounds_and_come_back(seed):
    rng = np.random.default_rng(seed)
    middle = rng.uniform([-70, -180], [70, 180]) if seed % 3 else [-17, 180]
    points = middle + rng.uniform(-3, 3, (rng.integers(1, 20), 2)) * [seed % 2, 1]
    places = [Place(lat, (lon + 180) % 360 - 180) for lat, lon in points]
    bounds = Bounds.around(places)
    assert bounds.half_lon <= 3
    assert np.abs(bounds.scale(places)).max() <= 1 + 1e-4
    assert max(map(distance_km, places, bounds.unscale(bounds.scale(places)))) < 0.01


def test_the_centre_holds_across_the_180th_meridian():
    assert distance_km(centre([Place(0, 179), Place(0, -179)]), Place(0, 180)) < 0.01


def test_a_model_refuses_swapped_and_distant_places_but_not_neighbours():
    FLANDERS.check(Place(53.2, 6.6))
    with pytest.raises(InputError, match=r"swap it to `51\.05 3\.72`"):
        FLANDERS.check(Place(3.72, 51.05))
    with pytest.raises(InputError, match="km from the model's area"):
        FLANDERS.check(Place(0, 0))
