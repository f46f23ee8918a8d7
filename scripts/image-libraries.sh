#!/bin/sh
# Usage: image-libraries.sh PREFIX
# Builds the libraries that a release wheel bundles. The manylinux image offers only libjpeg-turbo 1.5.3, and
# Homebrew's builds need the macOS that they were made on.
set -eu
prefix=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
    repository=$1 tag=$2
    shift 2
    git clone --quiet --depth 1 --branch "$tag" "https://github.com/$repository" "$work/$tag"
    cmake -S "$work/$tag" -B "$work/$tag-build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$prefix" \
        -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_NAME_DIR="$prefix/lib" "$@"
    cmake --build "$work/$tag-build" --parallel 4 --target install
}

build libjpeg-turbo/libjpeg-turbo 3.2.0 -DENABLE_STATIC=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON
build pnggroup/libpng v1.6.59 -DPNG_STATIC=OFF -DPNG_FRAMEWORK=OFF -DPNG_TESTS=OFF
build ebiggers/libdeflate v1.26 -DLIBDEFLATE_BUILD_STATIC_LIB=OFF -DLIBDEFLATE_BUILD_GZIP=OFF
