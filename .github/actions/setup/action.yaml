name: Set up
description: What the Make targets need in a Rust container. They install the rest.
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v3
      with:
        micromamba-binary-path: /usr/local/bin/micromamba
        init-shell: none
    - shell: bash
      run: |
        rustup component add clippy rustfmt
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
