#!/bin/bash
# Installs MinIO, and the program that makes a disk which can clone. With everything in place, it does nothing.
set -euo pipefail

version=2025.01.20.14.49.07
cache=${XDG_CACHE_HOME:-$HOME/.cache}/outhaul-testbed
minio=$cache/minio-$version

mkdir -p "$cache"
exec 9>"$cache/install.lock"
flock 9

if ! PATH=$PATH:/usr/sbin:/sbin command -v mkfs.xfs >/dev/null; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends xfsprogs >/dev/null
    else
        echo "The tests of cloning need root and xfsprogs. They will be skipped." >&2
    fi
fi

[ ! -e "$minio/installed" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "The ssh-s3 testbed needs micromamba, to install MinIO. Its tests will be skipped." >&2
    exit 0
fi
echo "Installing MinIO in $minio"
rm -rf "$minio"
# With --quiet, micromamba would not say why it failed.
log=$(micromamba create --yes --prefix "$minio" --override-channels --channel conda-forge "minio-server=$version" 2>&1) ||
    { echo "$log" >&2; exit 1; }
touch "$minio/installed"
