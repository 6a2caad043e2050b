name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  TAG: ${{ github.ref_name }}

jobs:
  check:
    uses: ./.github/workflows/check.yaml

  dist:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    container:
      image: rust:1.95-bookworm
      # Buildah makes namespaces.
      options: --privileged
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: make dist IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}" SOURCE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Push the image and the chart
        env:
          TOKEN: ${{ github.token }}
        # Helm and Skopeo both read Docker's file of credentials.
        run: |
          skopeo login --authfile ~/.docker/config.json --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          make publish
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  release:
    needs: dist
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - run: gh release create "$TAG" ./* --verify-tag --generate-notes --prerelease="$IS_PRERELEASE"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
