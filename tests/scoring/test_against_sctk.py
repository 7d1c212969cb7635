"""Alignments, counts and the matched-pair test, against NIST's own programs."""

import re
import shutil
import subprocess
from random import Random

import pytest

from espnet_geo.formats.kaldi import read_texts
from espnet_geo.scoring.alignment import align
from espnet_geo.scoring.significance import matched_pairs
from espnet_geo.scoring.word_errors import WordErrors

pytestmark = pytest.mark.skipif(not shutil.which("sctk"), reason="Debian's sctk is not installed")


def sclite(folder, name, references, hypotheses):
    for stem, texts in (("ref", references), (name, hypotheses)):
        lines = (f"{text} (s-{number:04d})\n" for number, text in enumerate(texts))
        (folder / f"{stem}.trn").write_text("".join(lines))
    command = f"sctk sclite -r ref.trn trn -h {name}.trn trn {name} -i rm -o sgml stdout"
    return subprocess.check_output(command.split(), cwd=folder, text=True)


def check(folder, references, *systems):
    ours, sgml = [], ""
    for number, texts in enumerate(systems):
        sgml += (printed := sclite(folder, f"system{number}", references, texts))
        paths = re.findall(r"<PATH .*?>\n(.*?)\n?</PATH>", printed, re.DOTALL)
        ours.append(align([(a.split(), b.split()) for a, b in zip(references, texts, strict=True)]))
        assert ours[-1] == ["".join(step[:1] for step in path.split(":")) for path in paths]
        theirs = sum(len(steps.replace("C", "")) for steps in ours[-1])
        fewest = WordErrors.pooled(map(WordErrors.between, references, texts)).errors
        assert 0.99 * theirs <= fewest <= theirs
    command = ["sctk", "sc_stats", "-p", "-t", "mapsswe", "-v", "-n", "-"]
    report = subprocess.check_output(command, input=sgml, cwd=folder, text=True, errors="replace")
    segments, z = re.search(r"# segs: +(\d+).*Z Stat: +(\S+)\)", report).groups()
    result = matched_pairs(zip(*ours, strict=True))
    assert (result.segments, result.z) == (int(segments), pytest.approx(float(z), abs=6e-4))


@pytest.mark.parametrize("seed", range(5))
def test_on_random_errors(tmp_path, seed):
    rng = Random(seed)

    def garbled(text, share):
        words = [[word] for word in text.split()] + [[]]
        kinds = ([], ["a"], ["b", "c"])
        return " ".join(
            w for ws in words for w in (rng.choice(kinds) if rng.random() < share else ws)
        )

    references = [" ".join(rng.choices("abcdefgh", k=rng.randrange(1, 25))) for _ in range(300)]
    check(tmp_path, references, *([garbled(t, share) for t in references] for share in (0.2, 0.25)))


def test_on_the_recipes_hypotheses(finished, tmp_path):
    decoded = (finished / f"exp/demo/decode/{name}/1best_recog" for name in ("crh_gloria", "lora"))
    folders = (finished / "data/demo/test", *decoded)
    check(tmp_path, *(list(read_texts(folder / "text").values()) for folder in folders))
