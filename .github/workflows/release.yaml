name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: The tag is the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(scripts/version.sh)"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  binaries:
    needs: version
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
          - {platform: darwin-amd64, runner: macos-latest, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-latest, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          scripts/portable.sh .
          ./freshen --version
      - if: runner.os == 'macOS'
        env:
          TARGET: ${{ matrix.target }}
        run: |
          rustup target add "$TARGET"
          cargo build --locked --release --target "$TARGET"
          cp "target/$TARGET/release/freshen" .
      - run: scripts/archive.sh freshen ${{ matrix.platform }} dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/*.tar.gz
          if-no-files-found: error

  publish:
    needs: [ci, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      # GitHub's own registry.
      REGISTRY: ghcr.io
      URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the image
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$image:${GITHUB_REF_NAME#v}" \
            --label "org.opencontainers.image.source=$URL" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" .
      - name: Package the chart and the manifests, pointing at that image
        run: |
          sed -i "/# No image is published/d; s|repository: localhost/freshen|repository: $IMAGE|" charts/freshen/values.yaml
          make deploy
          grep -F "$IMAGE:" deploy/freshen.yaml
          kubectl kustomize deploy >dist/install.yaml
          .tools/bin/helm4 package charts/freshen --destination dist
      - name: Push the chart
        run: .tools/bin/helm4 push dist/freshen-*.tgz "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          scripts/krew.sh "$URL" dist >dist/krew.yaml
          (cd dist && sha256sum -- *) >SHA256SUMS
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/* SHA256SUMS
