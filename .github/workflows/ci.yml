name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # Every torch, tch and Python, and every way to install, only when started by hand.
        targets: ${{ fromJSON(github.event_name == 'workflow_dispatch' && '["check test test-builds", "package", "pyo3", "matrix", "installs"]' || '["check test test-builds", "matrix-ends"]') }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          # The last is `python3`. `make matrix` finds the others by their names.
          python-version: |
            3.15
            3.14
            3.13
            3.12
            3.11
      - name: Make room for torch and its CUDA libraries
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: make ${{ matrix.targets }}
      - if: matrix.targets == 'matrix'
        uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
