name: Advisories

on:
  # An advisory can appear with no commit here.
  schedule:
    - cron: "17 5 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: make advisories
