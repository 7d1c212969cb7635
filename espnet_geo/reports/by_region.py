"""The main table: each system's WER and the location error, by region."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

from espnet_geo.data.utterance import Utterance, group_by
from espnet_geo.geo.places import Place, distance_km
from espnet_geo.reports.table import Cell, ResultTable
from espnet_geo.scoring.word_errors import WordErrors


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def table_by_region(
    utterances: Sequence[Utterance],
    trained_regions: Collection[str],
    errors: Mapping[str, Mapping[str, WordErrors]],
    places: Mapping[str, Mapping[str, Place]],
) -> ResultTable:
    """`errors` and `places` map a column's title to its result for each utterance id."""

    def figures(group: Sequence[Utterance]) -> list[float | None]:
        rates = [WordErrors.pooled(system[u.id] for u in group).wer for system in errors.values()]
        distances = [
            _mean(distance_km(guess[u.id], u.known_place) for u in group if u.id in guess)
            for guess in places.values()
        ]
        return rates + distances

    def words(group: Sequence[Utterance]) -> int:
        return sum(len(utterance.text.split()) for utterance in group)

    regions = group_by(utterances, lambda utterance: utterance.region)
    order = sorted(regions, key=lambda region: (region not in trained_regions, region))
    by_region = [figures(regions[region]) for region in order]
    rows: list[list[Cell]] = [
        [region, "yes" if region in trained_regions else "no", words(regions[region]), *values]
        for region, values in zip(order, by_region, strict=True)
    ]
    rows.append(["Mean of regions", "", None, *map(_mean, zip(*by_region, strict=True))])
    rows.append(["All, pooled", "", words(utterances), *figures(utterances)])
    return ResultTable(["Region", "Trained", "Words", *errors, *places], rows)
