# shellcheck shell=bash disable=SC2034
# Defaults for --corpus and --backbone, as absolute paths or a Hugging Face name.
# Left empty, they mean the synthetic demo corpus and a backbone that is trained here.
corpus=
backbone=
