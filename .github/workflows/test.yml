name: test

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
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      # The suite installs Debian 12's packages.
      image: rust:1.95-bookworm
      # Some tests make namespaces and mounts.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: cargo xtask test

  msrv:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    container: rust:1.89-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo check --locked --workspace --exclude benches --all-features
