name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        server:
          - LSHKNN_TEST_IMAGE=elasticsearch:8.19.23
          - LSHKNN_TEST_IMAGE=elasticsearch:9.5.6
          - LSHKNN_TEST_OPENSEARCH=2.19.1
          - LSHKNN_TEST_OPENSEARCH=3.5.0
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: env "$SERVER" .ci/run
        env:
          SERVER: ${{ matrix.server }}
