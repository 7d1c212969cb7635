"""The parallel map, over threads or processes."""

from collections.abc import Callable, Iterator, Sequence

from joblib import Parallel, delayed

from espnet_geo.errors import InputError
from espnet_geo.progress import progress

# Below this, starting processes takes longer than the work.
PROCESS_BYTES = 20_000_000


def _attempt[T, R](work: Callable[[T], R], item: T) -> R | InputError:
    try:
        return work(item)
    except InputError as error:
        return error


def attempt_all[T, R](
    work: Callable[[T], R], items: Sequence[T], nj: int, label: str = "", total_bytes: int = 0
) -> Iterator[tuple[T, R | InputError]]:
    """Each item in order, with its result or its refusal. A `label` shows the progress."""
    if not items:
        return
    kind = "processes" if total_bytes > PROCESS_BYTES else "threads"
    with Parallel(min(nj, len(items)), prefer=kind, return_as="generator") as workers:
        results = workers(delayed(_attempt)(work, item) for item in items)
        shown = progress(label, results, len(items)) if label else results
        yield from zip(items, shown, strict=True)


def map_all[T, R](work: Callable[[T], R], items: Sequence[T], nj: int, label: str = "") -> list[R]:
    """Raises the first refusal, once no thread is at work."""
    results = []
    for _, result in list(attempt_all(work, items, nj, label)):
        if isinstance(result, InputError):
            raise result
        results.append(result)
    return results
