# shellcheck shell=bash disable=SC2034
# Defaults for --corpus and --backbone, as absolute paths.
# Left empty, they mean the synthetic demo corpus and a backbone that is trained here.
corpus=
backbone=
