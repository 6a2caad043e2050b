name: Check

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The tests boot machines and kubelets, in namespaces of their own.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          # The upgrade tests build the last release from its commit.
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: .ci/run

  advisories:
    uses: ./.github/workflows/advisories.yaml
