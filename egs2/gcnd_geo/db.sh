# shellcheck shell=bash disable=SC2034
# Defaults for --corpus and --backbone, as absolute paths or a Hugging Face name.
# With neither, the synthetic demo runs. A corpus with no backbone starts from Whisper.
corpus=
backbone=
