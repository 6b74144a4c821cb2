name: watch

on:
  schedule:
    - cron: "41 5 * * *"
  workflow_dispatch:

permissions: {}

# Two runs at once could each find no issue, and each open one.
concurrency:
  group: watch

jobs:
  # Runs code that was published hours ago, so it holds no token that can write.
  probe:
    name: probe ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.NIGHTLY_INDEX && '["latest", "nightly"]' || '["latest"]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make room for the CUDA wheels
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      # This locks the tool. The release that it probes gets an environment of its own.
      - run: python -m pip install --no-cache-dir --constraint constraints.txt --editable .
      - name: Probe it, and compare it with the newest recorded release
        env:
          TARGET: ${{ matrix.target }}
          PROBE_MATRIX_NIGHTLY_INDEX: ${{ vars.NIGHTLY_INDEX }}
        run: .github/scripts/watch-probe "$TARGET" watch
      - uses: actions/upload-artifact@v7
        with:
          name: watch-${{ matrix.target }}
          path: watch/

  issue:
    needs: probe
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: watch-*
          merge-multiple: true
          path: watch
      - name: Open, update or close the issue
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NIGHTLY: ${{ vars.NIGHTLY_INDEX && 'nightly' || '' }}
        run: python3 .github/scripts/watch_issue.py watch latest ${NIGHTLY:+"$NIGHTLY"}
      - name: Warn before GitHub disables this schedule for inactivity
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: python3 .github/scripts/watch_inactivity.py
