# Runs every check that needs no GPU. This workflow has been linted, but has never run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04 # For nvcc.
    timeout-minutes: 45
    env:
      # PyPI's torch brings gigabytes of CUDA libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - name: Install Git
        run: |
          apt-get update -qq
          apt-get install -y -qq git
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Fetch TensorRT's headers
        uses: actions/checkout@v5
        with:
          repository: NVIDIA/TensorRT
          ref: v11.1 # The major version of the lean runtime that the tests install.
          sparse-checkout: include
          path: build/tensorrt
      - name: Lint and test
        run: TENSORRT_ROOT="$PWD/build/tensorrt" .ci/run
