name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1" # everything, since the newest Triton changes without a commit here

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04 # its image has Chrome, for the browser tests
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make ${{ github.event_name == 'schedule' && 'test-all' || 'test' }}
        env:
          PIP_NO_CACHE_DIR: "1" # PyTorch's wheels would take half of the runner's disk
