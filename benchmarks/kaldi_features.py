"""`espnet_geo.fbank_pitch` beside Kaldi's programs, on one core: agreement and speed."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch
from omniio.kaldi import load_ark

import espnet_geo
from espnet_geo.audio.reading import convert
from espnet_geo.formats.kaldi import write_table

# As in steps/make_fbank_pitch.sh, with the random noise off.
KALDI = (
    "compute-fbank-feats --num-mel-bins=80 --dither=0 scp:wav.scp ark:fbank.ark && "
    "compute-kaldi-pitch-feats scp:wav.scp ark:- | "
    "process-kaldi-pitch-feats --delta-pitch-noise-stddev=0 ark:- ark:pitch.ark && "
    "paste-feats --length-tolerance=2 ark:fbank.ark ark:pitch.ark ark:feats.ark"
)
PITCH_FEATURES = ("voicing", "log pitch", "delta pitch")


def run_kaldi(programs: Path, folder: Path, wavs: list[Path]) -> list[np.ndarray]:
    write_table(folder / "wav.scp", {f"{number:06d}": wav for number, wav in enumerate(wavs)})
    environment = {"PATH": str(programs.absolute()), "OMP_NUM_THREADS": "1"}
    subprocess.run(KALDI, shell=True, cwd=folder, env=environment, check=True, capture_output=True)
    return [matrix for _, matrix in load_ark(str(folder / "feats.ark"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kaldi_bin", type=Path)
    parser.add_argument("speech", type=Path, help="a folder with Ogg files")
    parser.add_argument("--every", type=int, default=1, help="use each nth file")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        clips = sorted(args.speech.rglob("*.ogg"))[:: args.every]
        wavs = [Path(scratch, f"{number}.wav") for number in range(len(clips))]
        for clip, wav in zip(clips, wavs, strict=True):
            convert(clip, wav)
        wavs = [wav for wav in wavs if soundfile.info(wav).duration > 0.1]
        espnet_geo.fbank_pitch(np.zeros(1000))  # imports, and compiles on first use
        started = time.perf_counter()
        theirs = run_kaldi(args.kaldi_bin, Path(scratch), wavs)
        middle = time.perf_counter()
        ours = [espnet_geo.fbank_pitch(soundfile.read(wav, dtype="float32")[0]) for wav in wavs]
        kaldi_seconds, our_seconds = middle - started, time.perf_counter() - middle

    assert [matrix.shape for matrix in ours] == [matrix.shape for matrix in theirs]
    mine, reference = np.concatenate(ours), np.concatenate(theirs)
    print(f"{len(wavs)} files, {len(mine) / 6000:.1f} minutes")
    print(
        f"Kaldi {kaldi_seconds:.1f} s, ours {our_seconds:.1f} s: {kaldi_seconds / our_seconds:.1f}x"
    )
    error = np.abs(mine - reference)[:, :80]
    print(f"fbank: mean error {error.mean():.1e}, greatest {error.max():.1e}")
    print(f"fbank: {(error > 1e-3).sum():,} of {error.size:,} values differ by over 1e-3")
    for column, name in enumerate(PITCH_FEATURES, 80):
        pairs = zip(ours, theirs, strict=True)
        each = [np.corrcoef(a[:, column], b[:, column])[0, 1] for a, b in pairs]
        overall = np.corrcoef(mine[:, column], reference[:, column])[0, 1]
        print(f"{name}: correlation {overall:.6f}, in the worst file {np.nanmin(each):.4f}")


if __name__ == "__main__":
    main()
