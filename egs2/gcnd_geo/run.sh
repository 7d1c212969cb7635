#!/usr/bin/env bash
# Predict-Then-Adapt, from a corpus to a WER table. With no option it runs the synthetic demo.
# With --corpus it adapts a pretrained Whisper to your speech; see docs/training.md.
#
#   ./run.sh [--stage N] [--stop_stage N] [--ngpu N] [--num_nodes N] [--nj N] [--dry_run]
#            [--corpus PATH] [--name NAME] [--config FILE] [--backbone MODEL]
#
#   1 data                  4 backbone      7 GLoRIA     10 scoring    13 perturbation
#   2 split                 5 fine-tuning   8 heads      11 bundle     14 atlas
#   3 tokens and features   6 LoRA          9 decoding   12 location   15 words
#
# Stages 16 and 17 run with `--config adapters` and `--config composition`. cmd.sh sets up Slurm.
# Results go to data/NAME and exp/NAME beside this script. --help lists every option.
set -euo pipefail
recipe=$(cd -P "$(dirname "${BASH_SOURCE[0]}")" && pwd)

"$recipe/local/setup.sh"
# shellcheck source=egs2/gcnd_geo/path.sh
. "$recipe/path.sh"
# shellcheck source=egs2/gcnd_geo/cmd.sh
. "$recipe/cmd.sh"
# shellcheck source=egs2/gcnd_geo/db.sh
. "$recipe/db.sh"

exec "${launcher[@]}" espnet-geo run \
    --work_dir "$recipe" \
    ${corpus:+--corpus "$corpus"} \
    ${backbone:+--backbone "$backbone"} \
    ${slurm[@]:+--slurm "${slurm[@]}"} \
    "$@"
