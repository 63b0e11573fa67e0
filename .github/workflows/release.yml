# Publishes the archives, the .deb files and the image for a tag such as v0.2.0.
# It passes actionlint, but it has never run.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools
        run: |
          rustup default 1.95
          cargo install --locked cargo-deb
      - name: Check that the tag is the crate's version
        run: test "v$(cargo pkgid | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - name: Build the packages, and try each one
        run: sudo --preserve-env env "PATH=$PATH" .ci/release
      - name: Save the image
        run: |
          docker tag "becalm:${GITHUB_REF_NAME#v}" "becalm:$ARCH"
          docker save "becalm:$ARCH" --output "image-$ARCH.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            target/dist
            image-*.tar

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      # The repository's variable IMAGE is the image's full name, and these two secrets are the login to its registry.
      - name: Push the image
        if: vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "image-$arch.tar"
            docker tag "becalm:$arch" "$tag-$arch"
            docker push "$tag-$arch"
          done
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag --notes "CHANGELOG.md has the news and the upgrade steps."
