#!/bin/sh
# Makes a Python environment of requirements.txt in the folder $1, unless it is already so.
set -eu

env=${1:?usage: make-python-env.sh FOLDER}
requirements=$(dirname "$0")/requirements.txt
# Written last, so that an interrupted run is done again.
stamp=$env/requirements.txt

if [ -x "$env/bin/python" ] && cmp -s "$requirements" "$stamp"; then
  exit 0
fi

# conda-forge has CPU builds, where PyPI's torch brings gigabytes of CUDA libraries.
# Its matplotlib would bring Qt.
with_conda() {
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  echo "Making $env with $conda"
  rm -rf "$env"
  "$conda" create --yes --quiet --prefix "$(realpath -m "$env")" --override-channels \
    --channel conda-forge python=3.12 pip \
    $(sed -e '/#/d' -e 's/^torch==/pytorch-cpu==/' -e 's/^matplotlib$/&-base/' "$requirements") &&
    "$env/bin/python" -m pip install --quiet --root-user-action=ignore \
      $(sed -n 's/# only on PyPI$//p' "$requirements")
}

with_pip() {
  echo "Making $env with venv and pip"
  rm -rf "$env"
  python3 -m venv "$env"
  "$env/bin/python" -m pip install --quiet --requirement "$requirements"
}

with_conda || with_pip
cp "$requirements" "$stamp"
