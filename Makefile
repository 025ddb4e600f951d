# The short way in; docs/building.md describes each target. The build itself is CMake's.
.PHONY: all demo test test-full bench gpu-bundle python env lint format clean packages configure
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

COMPILE := cmake --build build --parallel $(shell nproc)

all: configure
	@$(COMPILE)

demo: configure
	@$(COMPILE) --target fusec
	build/bin/fusec explain examples/add_layernorm.mlir
	build/bin/fusec bench examples/add_layernorm.mlir

test: all python
	@tools/run_tests.py

test-full: all python
	@tools/setup/install-packages.sh tools/setup/packages-full.txt
	@FUSEC_FULL=1 tools/run_tests.py

bench: all python
	build/env/bin/python bench/run.py

gpu-bundle: all python
	build/env/bin/python -m bench.gpu_bundle build/fusec-gpu-check.tar.gz

# Editable, and on top of the library in build/: only the extension is compiled here.
python: configure env
	@$(COMPILE) --target fusec
	@build/env/bin/python -m pip install --quiet --no-build-isolation --no-deps --no-index \
	  --root-user-action=ignore --config-settings=build-dir=build/extension \
	  --config-settings="cmake.define.FUSEC_BUILD_DIR=$(CURDIR)/build" --editable .

env: packages
	@tools/setup/make-python-env.sh build/env

lint: python
	@tools/lint.py $(FILES)

format: env
	@tools/lint.py --format $(FILES)

clean:
	rm -rf build

packages:
	@tools/setup/install-packages.sh

# Afresh, since an attempt made before the packages were there has cached the wrong compiler.
configure: packages
	@tools/setup/install-halide.sh build/halide
	@test -f build/build.ninja || test -f build/Makefile || cmake --fresh -B build -G Ninja
