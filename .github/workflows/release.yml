# Makes a release from a tag such as v1.2.3, which must match the versions in Cargo.toml and in the chart.
# The image goes to the container registry of the repository that runs this. docs/operations.md has more.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
      rust: ${{ steps.names.outputs.rust }}
    steps:
      - uses: actions/checkout@v6
      - id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          for line in "Cargo.toml:version = \"$version\"" \
            "deploy/helm/nunatak/Chart.yaml:version: $version" \
            "deploy/helm/nunatak/Chart.yaml:appVersion: $version"; do
            if ! grep --quiet --line-regexp --fixed-strings "${line#*:}" "${line%%:*}"; then
              echo "The tag is $GITHUB_REF_NAME, but ${line%%:*} lacks the line: ${line#*:}" >&2
              exit 1
            fi
          done
          {
            echo "version=$version"
            # A registry takes only names in lower case.
            echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "rust=$(sed -n 's/^FROM rust:\([0-9.]*\)-.*/\1/p' Dockerfile)"
          } >>"$GITHUB_OUTPUT"

  binary:
    needs: names
    strategy:
      matrix:
        include:
          # A binary needs a C library at least as new as that of the system that built it.
          - { runner: ubuntu-24.04, container: "rust:1-bookworm", target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, container: "rust:1-bookworm", target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, container: "", target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      RUSTUP_TOOLCHAIN: ${{ needs.names.outputs.rust }}
      ARCHIVE: nunatak-${{ needs.names.outputs.version }}-${{ matrix.target }}.tar.gz
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --package nunatak
      - run: target/release/nunatak --version
      - run: tar -czf "$ARCHIVE" LICENSE -C target/release nunatak
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  # Each platform is built on a machine of its own kind, because an emulated build takes hours.
  image:
    needs: names
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: amd64 }
          - { runner: ubuntu-24.04-arm, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.architecture }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v6
      - run: docker build --tag "$TAG" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - run: docker run --rm "$TAG" --version
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: docker push "$TAG"

  publish:
    needs: [names, binary, image]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          path: assets
          merge-multiple: true
      - run: helm package deploy/helm/nunatak --destination assets
      - run: sha256sum -- *.tar.gz *.tgz >SHA256SUMS
        working-directory: assets
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: docker buildx imagetools create --tag "$TAG" "$TAG-amd64" "$TAG-arm64"
      - run: gh release create "$GITHUB_REF_NAME" assets/* --verify-tag --generate-notes
