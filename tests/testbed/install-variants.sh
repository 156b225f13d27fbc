#!/bin/bash
# Installs the programs that examples/variants runs. With everything in place, it does nothing.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/outhaul-testbed
mkdir -p "$cache"
exec 9>"$cache/install.lock"
flock 9

missing=()
for program in bwa samtools bcftools python3; do
    command -v "$program" >/dev/null || missing+=("$program")
done
[ ${#missing[@]} -gt 0 ] || exit 0
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "examples/variants needs: ${missing[*]}. Its test will fail without them." >&2
    exit 0
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
