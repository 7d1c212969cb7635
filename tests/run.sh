#!/usr/bin/env bash
# Sets up what is missing, then runs lint, types and tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

local/setup.sh sctk chromium
# shellcheck source=egs2/gcnd_geo/path.sh
. egs2/gcnd_geo/path.sh

ruff check .
ruff format --check .
shellcheck .ci/run tests/*.sh local/*.sh egs2/*/*.sh
lint-imports --no-logo
mypy
if [ $# -gt 0 ]; then
    pytest "$@"
else
    OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadgroup
fi
