"""Text that goes round in circles, as a decoder without CTC may write it."""

from collections.abc import Sequence

# People repeat themselves too, but hardly this often and this long.
LEAST_REPEATS, LEAST_TOKENS = 4, 20
# A text that never ended is cut where this many tokens first come back for the third time.
PHRASE_TOKENS = 4


def _period(ids: Sequence[int]) -> int:
    """That of a loop at the end, or 0."""
    for period in range(1, len(ids) // LEAST_REPEATS + 1):
        size = max(LEAST_TOKENS, LEAST_REPEATS * period)
        is_likely = size <= len(ids) and ids[-1] == ids[-1 - period]
        if is_likely and ids[-size:-period] == ids[period - size :]:
            return period
    return 0


def ends_in_loop(ids: Sequence[int]) -> bool:
    return bool(_period(ids))


def length_before_loop(ids: Sequence[int], never_ended: bool) -> int:
    """How many tokens to keep: up to the end of the first round."""
    if period := _period(ids):
        end = len(ids)
        while end > period and ids[end - 1] == ids[end - 1 - period]:
            end -= 1
        return end
    seen: dict[tuple[int, ...], list[int]] = {}
    for start in range(len(ids) - PHRASE_TOKENS + 1 if never_ended else 0):
        starts = seen.setdefault(tuple(ids[start : start + PHRASE_TOKENS]), [])
        starts.append(start)
        if len(starts) == 3 and len(ids) > 2 * LEAST_TOKENS:
            return starts[1]
    return len(ids)
