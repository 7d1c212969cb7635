"""wav2vec2 on a spelling that it has no tokens for: real Dutch, written in IPA by espeak-ng."""

import argparse
import subprocess
from pathlib import Path

from benchmarks import fillets
from espnet_geo.bin import cli


def as_ipa(text: str) -> str:
    command = ["espeak-ng", "-v", "nl", "-q", "--ipa", "--stdin"]
    ipa = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return " ".join(ipa.replace("\N{MODIFIER LETTER VERTICAL LINE}", "").split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of the Fish Fillets speech")
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    levels, _ = fillets.read_levels(args.manifest)
    clips = fillets.first_minutes((clip for level in levels for clip in level), args.minutes)
    args.work_dir.mkdir(parents=True, exist_ok=True)
    clips = [clip._replace(text=as_ipa(clip.text)) for clip in clips]
    corpus = fillets.write_manifest(args.work_dir / "ipa.csv", clips)
    flags = ["--name", "ipa", "--backbone", "facebook/wav2vec2-base-960h", "--nj", "1"]
    cli.main(["run", "--corpus", str(corpus), "--work_dir", str(args.work_dir), *flags])


if __name__ == "__main__":
    main()
