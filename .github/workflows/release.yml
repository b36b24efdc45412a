# A tag such as v0.1.0 builds the command for each platform, tries it there, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: .ci/release

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest images, as a binary needs the glibc that it was built with.
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo install --locked --path crates/wasmheat-cli --target "$TARGET" --root installed
      - name: Profile the examples
        run: |
          for event in cpu wall fuel calls; do
            installed/bin/wasmheat run -e "$event" examples/raytrace.wasm
            installed/bin/wasmheat top | grep nearest_hit
          done
          installed/bin/wasmheat run -e heap examples/leak.wasm
          installed/bin/wasmheat top --sample-type inuse_space | grep log_in
      - name: Pack
        run: |
          version=$(installed/bin/wasmheat --version | cut -d' ' -f2)
          [[ $GITHUB_REF_TYPE != tag || $GITHUB_REF_NAME == "v$version" ]]
          name=wasmheat-$version-$TARGET
          mkdir -p "$name/completions" dist
          cp -R installed/bin/* README.md ARCHITECTURE.md LICENSE-* docs examples js "$name"
          for shell in bash zsh fish powershell; do
            installed/bin/wasmheat completions "$shell" >"$name/completions/wasmheat.$shell"
          done
          if [[ $RUNNER_OS == Windows ]]; then
            7z a "dist/$name.zip" "$name"
          else
            tar -czf "dist/$name.tar.gz" "$name"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: [packages, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum wasmheat-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes wasmheat-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
