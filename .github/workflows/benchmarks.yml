name: Benchmarks

on:
  pull_request:
    paths: ["fastnets/**", "bench/**", "asv.conf.json", "pyproject.toml"]
  workflow_dispatch:
    inputs:
      base:
        description: The commit to compare with
        default: HEAD~1
      cases:
        description: A regular expression that selects benchmarks
        default: "."

permissions:
  contents: read

concurrency:
  group: benchmarks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  continuous:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      BASE: ${{ github.event.pull_request.base.sha || inputs.base }}
      CASES: ${{ inputs.cases || 'time_call\(.*, 2\)|track_error\(.small' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install asv virtualenv
      - run: asv machine --yes
      # asv wants the branch that its configuration names.
      - run: git show-ref --quiet refs/heads/main || git branch main origin/main
      # Shared runners are noisy, so only a large change counts.
      - run: asv continuous --factor 1.3 --split --show-stderr --bench "$CASES" "$BASE" HEAD
