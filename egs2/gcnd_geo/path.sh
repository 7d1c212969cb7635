# shellcheck shell=bash
# Source this file to put espnet-geo, and the Python that has ESPnet, on the PATH.
PATH=$(cd -P "$(dirname "${BASH_SOURCE[0]:-$0}")/../.." && pwd)/.venv/bin:$PATH
export PATH PYTHONUTF8=1
