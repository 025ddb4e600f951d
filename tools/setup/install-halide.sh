#!/bin/sh
# Unpacks the library and headers of Halide's wheel as the folder $1, unless it is already so.
# fusec works without them, so a failure is only a note.
set -eu

folder=${1:?usage: install-halide.sh FOLDER}
requirement=$(grep -o -m1 'halide==[0-9.]*' "$(dirname "$0")/../../pyproject.toml")
stamp=$folder/requirement.txt

if [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$requirement" ]; then
  exit 0
fi

echo "Installing $requirement in $folder"
work=$folder.partial
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
# Debian's own Python has pip only inside an environment.
if python3 -m venv "$work/env" &&
  "$work/env/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --only-binary=:all: --target "$work/packages" "$requirement"; then
  echo "$requirement" >"$work/packages/halide/requirement.txt"
  rm -rf "$folder"
  mv "$work/packages/halide" "$folder"
else
  echo "note: could not install Halide, so there will be no stencil kernels and no OpenCL" >&2
fi
