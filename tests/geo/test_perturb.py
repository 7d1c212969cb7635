import json

import numpy as np
import pytest
import shapely
from geopy.distance import great_circle
from matplotlib.path import Path as Outline

from espnet_geo.errors import InputError
from espnet_geo.geo.area import Area, area_around, read_boundary
from espnet_geo.geo.perturb import UnreachableError, perturb
from espnet_geo.geo.places import Place
from tests.helpers import shared


def mean_km(places, moved):
    return np.mean([great_circle(a, b).km for a, b in zip(places, moved, strict=True)])


@pytest.mark.parametrize("seed", range(20))
def test_places_stay_inside_a_ragged_boundary_and_move_the_target_distance(seed):
    rng = np.random.default_rng(seed)
    angles, middle = np.linspace(0, 2 * np.pi, 24, endpoint=False), rng.uniform(-60, 60, 2)
    corners = middle + rng.uniform(0.2, 1.5, (24, 1)) * np.stack(
        [np.cos(angles), np.sin(angles)], 1
    )
    outline, candidates = Outline(corners), middle + rng.uniform(-1, 1, (200, 2))
    inside = candidates[outline.contains_points(candidates)][: rng.integers(1, 60)]
    places, target = [Place(lat, lon) for lon, lat in inside], rng.choice([5, 15, 25, 50, 75, 100])
    moved = perturb(places, target, Area(shapely.Polygon(corners)), seed)
    assert outline.contains_points(np.array(moved)[:, ::-1]).all()
    assert mean_km(places, moved) == pytest.approx(target, rel=0.01)


def test_bearings_are_uniform_and_the_seed_decides():
    area, places = area_around([Place(0, 0)], 500), [Place(0, 0)] * 2000
    moved = perturb(places, 20, area, 1)
    counts, _ = np.histogram(np.arctan2(*np.array(moved).T), 8, (-np.pi, np.pi))
    assert counts.min() > 200
    assert moved == perturb(places, 20, area, 1) != perturb(places, 20, area, 2)


def test_across_the_180th_meridian():
    places = [Place(-16, 179.8), Place(-16.5, -179.7), Place(-17, 179.9)] * 30
    moved = perturb(places, 40, area_around(places, 10), 0)
    assert mean_km(places, moved) == pytest.approx(40, rel=0.01)
    assert all(179.5 < abs(place.lon) <= 180 for place in moved)


def test_an_unreachable_radius_is_reported():
    with pytest.raises(UnreachableError, match="can only be 0 to 10 km"):
        perturb([Place(51, 4)], 25, area_around([Place(51, 4)], 10), 0)


def test_in_belgium_with_places_over_the_border(tmp_path):
    provinces = json.loads(shared("outlines/provinces_be_nl_nord.geojson").read_text())
    provinces["features"] = [
        f for f in provinces["features"] if f["properties"]["country"] == "BEL"
    ]
    (tmp_path / "be.json").write_text(json.dumps(provinces), encoding="utf-8-sig")
    belgium = read_boundary(tmp_path / "be.json")
    gent, hasselt, cassel = Place(51.05, 3.72), Place(50.93, 5.34), Place(50.8, 2.49)
    assert belgium.holds([gent, hasselt, cassel]).tolist() == [True, True, False]
    places = [gent, hasselt] * 100 + [cassel] * 40
    for target in (5, 15, 25, 50, 75, 100, 180):
        moved = perturb(places, target, belgium, 0)
        assert belgium.holds(moved).all()
        assert mean_km(places, moved) == pytest.approx(target, rel=0.01)
    with pytest.raises(UnreachableError):
        perturb([cassel], 2, belgium, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "is not GeoJSON"),
        ('{"type": "Topology"}', "is not GeoJSON"),
        ('{"type": "Point", "coordinates": [4, 51]}', "holds no polygon"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [9e4, 0], [0, 9e4]]]}', "WGS 84"),
    ],
    ids=range(4),
)
def test_a_file_that_is_no_boundary_is_refused(tmp_path, text, message):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_boundary(tmp_path / "b.json")
