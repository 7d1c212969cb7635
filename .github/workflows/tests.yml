name: tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  checkout:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: tests/run.sh

  # As a laptop gets it: no lock file, no compiler and no CUDA.
  laptop:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.12", "3.13"]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      OMP_NUM_THREADS: "1"
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y espeak-ng
      - if: runner.os == 'macOS'
        run: brew install espeak-ng
      - if: runner.os == 'Windows'
        run: |
          choco install --yes espeak-ng
          echo 'C:\Program Files\eSpeak NG' >>"$GITHUB_PATH"
      - run: echo webrtcvad | uv pip install --excludes - --torch-backend cpu ".[dev]"
      - run: pytest --numprocesses auto --dist loadgroup
