#!/bin/sh
# Generates ./configure from a git checkout.
set -eu
cd "$(dirname "$0")"
for need in autoreconf:autoconf automake:automake libtoolize:libtool pkg-config:pkg-config; do
    if ! command -v "${need%:*}" >/dev/null; then
        echo "autogen.sh: ${need%:*} is missing; it is in the package ${need#*:}" >&2
        exit 1
    fi
done
exec autoreconf --install
