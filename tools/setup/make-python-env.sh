#!/bin/sh
# Makes a Python environment of requirements.txt in the folder $1, unless it is already so.
# With --newest it also has OpenVINO, and each run upgrades it to PyPI's newest releases.
set -eu

env=${1:?usage: make-python-env.sh FOLDER [--newest]}
requirements=$(dirname "$0")/requirements.txt
# Written last, so that an interrupted run is done again.
stamp=$env/requirements.txt

create_with_python_3_12() {
  echo "Making $env"
  rm -rf "$env"
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --yes --quiet --prefix "$(realpath -m "$env")" --override-channels \
      --channel conda-forge python=3.12 pip && return
  fi
  python3.12 -m venv --clear "$env" 2>/dev/null
}

install() {
  "$env/bin/python" -m pip install --quiet --root-user-action=ignore "$@"
}

if [ "${2:-}" = --newest ]; then
  if [ ! -f "$stamp" ] && ! create_with_python_3_12; then
    echo "error: $env needs Python 3.12. Put python3.12 or micromamba on the PATH" >&2
    exit 1
  fi
  install --upgrade openvino $(grep -o '^[a-z][a-z0-9_-]*' "$requirements" | uniq)
elif [ -x "$env/bin/python" ] && cmp -s "$requirements" "$stamp"; then
  exit 0
else
  create_with_python_3_12 || python3 -m venv --clear "$env"
  install --requirement "$requirements"
fi
cp "$requirements" "$stamp"
