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
      # Kubelets need the controllers, and in version 2 a cgroup that has processes cannot hand them down.
      - name: Delegate the container's cgroup controllers
        shell: bash
        run: |
          cd /sys/fs/cgroup
          mkdir job
          # A process can end before it is moved. If one stays behind, the last line fails.
          mapfile -t processes <cgroup.procs
          for process in "${processes[@]}"; do echo "$process" >job/cgroup.procs || true; done
          sed -E 's/\S+/+&/g' cgroup.controllers >cgroup.subtree_control
      - run: .ci/run

  advisories:
    uses: ./.github/workflows/advisories.yaml
