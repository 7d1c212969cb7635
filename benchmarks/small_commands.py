"""The time of `--help`, and of scoring a million words with intervals."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import run_command, seconds_taken
from espnet_geo.formats.kaldi import write_table
from espnet_geo.formats.utterance import Utterance
from espnet_geo.geo.places import Place
from espnet_geo.scoring.evaluation import EvaluationSet
from espnet_geo.scoring.tables import difference
from espnet_geo.scoring.word_errors import References

UTTERANCES, WORDS, SPEAKERS = 40_000, 25, 1000


def main() -> None:
    print(f"--help: {min(run_command('--help').seconds for _ in range(5)):.2f} s")
    rng = np.random.default_rng(0)
    group = rng.zipf(1.3, (UTTERANCES, WORDS))
    with tempfile.TemporaryDirectory() as name:
        ref, one, other = (Path(name, file) for file in ("text", "one", "other"))
        for path, wrong in ((ref, 0), (one, 0.3), (other, 0.35)):
            words = group + (rng.random(group.shape) < wrong)
            write_table(
                path, {f"u{n}": " ".join(f"w{w}" for w in row) for n, row in enumerate(words)}
            )
        print(f"score: {run_command('score', '--ref', ref, '--hyp', one).seconds:.1f} s")
        utterances = [
            Utterance(f"u{n}", "", None, speaker=str(n % SPEAKERS), place=Place(51, n % 9))
            for n in range(UTTERANCES)
        ]

        def compare() -> None:
            test = EvaluationSet(utterances, References(ref), utterances[:9])
            difference(test, test.score(one), test.score(other))

        print(f"Two systems, with interval and matched pairs: {seconds_taken(compare):.1f} s")


if __name__ == "__main__":
    main()
