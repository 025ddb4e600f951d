#!/bin/sh
# Installs the missing ones of the list $1, by default packages.txt. Without the right to, prints
# the command that does.
set -eu

list=${1:-$(dirname "$0")/packages.txt}

if ! command -v dpkg-query >/dev/null; then
  echo "note: this is not Debian, so install the equivalents of $list yourself" >&2
  exit 0
fi

missing=
for package in $(grep -v '^#' "$list"); do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
    grep -qx installed || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

install="apt-get install -y --no-install-recommends$missing"
# sudo asks for a password only where someone can type it.
if [ "$(id -u)" = 0 ]; then
  as_root=
elif sudo -n true 2>/dev/null || { [ -t 0 ] && command -v sudo >/dev/null && sudo true; }; then
  as_root=sudo
else
  echo "error: some packages are missing. Run this as root, then try again:" >&2
  echo "  apt-get update && $install" >&2
  exit 1
fi

echo "Installing$missing"
# One broken source among the machine's own need not stop us.
$as_root apt-get update -qq || true
if ! $as_root env DEBIAN_FRONTEND=noninteractive $install -qq; then
  echo "error: apt could not install them. If it found no LLVM 22, see docs/building.md" >&2
  exit 1
fi
