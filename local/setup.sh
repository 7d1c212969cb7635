#!/usr/bin/env bash
# Builds .venv from requirements.lock, and installs espeak-ng and any Debian package that is named.
# Does nothing when all are in place.
set -euo pipefail
root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")" && cd .. && pwd)
venv=$root/.venv
uv_version=0.14.1
wanted=$(cat "$root/.python-version")

stop() {
    echo "error: $1" >&2
    exit 1
}

# python3 is often another version, and uv does not look among pyenv's.
find_python() {
    local python
    for python in "python$wanted" python3 "${PYENV_ROOT:-$HOME/.pyenv}/versions/$wanted"*/bin/python3; do
        "$python" -c "import sys; assert sys.version.startswith('$wanted.'); print(sys.executable)" \
            2>/dev/null && return
    done
    echo "$wanted" # uv downloads it
}

build_venv() {
    local python uv
    python=${PYTHON:-$(find_python)}
    if ! uv=$(command -v uv); then
        uv=$root/.tools/bin/uv
        for pip_owner in "$python" python3; do
            [ -x "$uv" ] || "$pip_owner" -m pip install --quiet --target "$root/.tools" \
                "uv==$uv_version" 2>/dev/null || true
        done
        [ -x "$uv" ] || stop "pip could not install uv; run: sudo apt-get install python3-pip"
    fi
    echo "Setting up $venv. A first install downloads about 3 GB." >&2
    "$uv" venv --quiet --clear --python "$python" "$venv" ||
        stop "found no Python $wanted; run: pyenv install $wanted (or set PYTHON to one)"
    "$uv" pip install --quiet --python "$venv" --compile-bytecode --no-deps -r "$root/requirements.lock"
    "$uv" pip install --quiet --python "$venv" --no-deps --no-build-isolation --editable "$root"
}

apt_install() {
    local as_root=(env)
    [ "$(id -u)" = 0 ] || as_root=(sudo -n env)
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
}

# A moved checkout needs its scripts rewritten, so its path is part of the stamp.
stamp=$({ echo "$root" && cat "$root"/{requirements.lock,pyproject.toml,.python-version}; } | cksum)
if [ ! -x "$venv/bin/python" ] || [ "$(cat "$venv/.stamp" 2>/dev/null)" != "$stamp" ]; then
    build_venv
    echo "$stamp" >"$venv/.stamp"
fi

# A run with its own corpus and backbone does without them, so this is not fatal.
for program in espeak-ng "$@"; do
    command -v "$program" >/dev/null || apt_install "$program" >/dev/null 2>&1 ||
        echo "The demo or the tests use $program; run: sudo apt-get install $program" >&2
done
