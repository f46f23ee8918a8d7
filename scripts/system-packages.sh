#!/bin/sh
# Usage: system-packages.sh PYTHON [java|chromium|clang]
# Installs the Debian packages that the build (and Spark, the browser test or fuzzing) lack, or prints the line that does.
set -eu
python=$1
missing=

# Probes ask for the thing itself, so a Python or Java from elsewhere counts.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

has_header() {
    printf '#include <stdio.h>\n#include <%s>\n' "$1" | "${CXX:-c++}" -E -x c++ ${CPPFLAGS:-} -
}

need g++ has_header vector
need libjpeg-dev has_header jpeglib.h
need libpng-dev has_header png.h
need libdeflate-dev has_header libdeflate.h
need python3-venv "$python" -c 'import ensurepip'
need python3-dev "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
if [ "${2:-}" = java ]; then
    need default-jre-headless "${JAVA_HOME:+$JAVA_HOME/bin/}java" -version
elif [ "${2:-}" = chromium ]; then
    need chromium sh -c 'command -v chromium || command -v chromium-browser'
elif [ "${2:-}" = clang ]; then
    need clang clang++ --version
    need libclang-rt-dev sh -c 'ls "$(clang++ -print-runtime-dir)"/libclang_rt.asan*'
    need llvm sh -c 'command -v llvm-symbolizer'
fi
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages, then run make again:$missing" >&2
    exit 1
elif [ "$(id -u)" -eq 0 ]; then
    sudo=
elif sudo -n true 2>/dev/null; then
    sudo=sudo
else
    echo "System packages are missing. Run this line, then make again:" >&2
    echo "  sudo apt-get update && sudo apt-get install -y$missing" >&2
    exit 1
fi

echo "Installing system packages:$missing"
# One unreachable source fails the update, though the others may have what we need.
$sudo apt-get -qq update || true
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing >/dev/null
