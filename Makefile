# The short way in; docs/building.md describes each target. The build itself is CMake's.
.PHONY: all demo test test-full bench gpu-bundle python env lint format clean packages configure
.PHONY: tsan asan fuzz packages-full newest test-newest
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

COMPILE := cmake --build build --parallel $(shell nproc)
FUZZ_SECONDS ?= 1200

# $(call sanitized,FOLDER,SETTINGS,TARGET)
sanitized = { test -f $1/build.ninja || cmake --fresh -B $1 -G Ninja $2; } && \
  cmake --build $1 --parallel $(shell nproc) --target $3
TSAN := -DFUSEC_SANITIZE=thread -DFUSEC_RUNTIME_ONLY=ON
# With coverage, so that the fuzzers can share its objects.
ASAN := -DFUSEC_SANITIZE=address,undefined,fuzzer-no-link -DFUSEC_HALIDE_DIR=$(CURDIR)/build/halide

# $(call editable,ENVIRONMENT,FOLDER). On top of the library in build/: only the extension is compiled.
editable = $1/bin/python -m pip install --quiet --no-build-isolation --no-deps --no-index \
  --root-user-action=ignore --config-settings=build-dir=$2 \
  --config-settings="cmake.define.FUSEC_BUILD_DIR=$(CURDIR)/build" --editable .

all: configure
	@$(COMPILE)

demo: configure
	@$(COMPILE) --target fusec
	build/bin/fusec explain examples/add_layernorm.mlir
	build/bin/fusec bench examples/add_layernorm.mlir

# The environment's downloads run beside the build.
test: configure
	@tools/setup/make-python-env.sh build/env & $(COMPILE); built=$$?; wait $$! && exit $$built
	@$(call editable,build/env,build/extension)
	@tools/dev/run_tests.py

test-full: all python packages-full tsan asan
	@$(MAKE) fuzz FUZZ_SECONDS=30
	@FUSEC_FULL=1 tools/dev/run_tests.py

tsan: packages-full
	@$(call sanitized,build/tsan,$(TSAN),runtime-tests)
	build/tsan/bin/runtime-tests --gtest_brief=1

asan: configure packages-full
	@$(call sanitized,build/asan,$(ASAN),fusec-tests)
	ctest --test-dir build/asan -L unit -j$(shell nproc) --output-on-failure --progress

fuzz: all env packages-full
	@$(call sanitized,build/asan,$(ASAN),fuzz-readers)
	build/env/bin/python test/sanitize/fuzz.py --seconds $(FUZZ_SECONDS) $(READERS)

test-newest: all newest
	build/newest/bin/python -m pytest -q -n$(shell nproc)

bench: all newest
	build/newest/bin/python bench/run.py

gpu-bundle: all python
	build/env/bin/python -m bench.gpu_bundle build/fusec-gpu-check.tar.gz

python: configure env
	@$(COMPILE) --target fusec
	@$(call editable,build/env,build/extension)

newest: configure
	@tools/setup/make-python-env.sh build/newest --newest
	@$(COMPILE) --target fusec
	@$(call editable,build/newest,build/newest/extension)

env: packages
	@tools/setup/make-python-env.sh build/env

lint: python
	@tools/dev/lint.py $(FILES)

format: env
	@tools/dev/lint.py --format $(FILES)

clean:
	rm -rf build

packages:
	@tools/setup/install-packages.sh

packages-full: packages
	@tools/setup/install-packages.sh tools/setup/packages-full.txt

# Afresh, since an attempt made before the packages were there has cached the wrong compiler.
configure: packages
	@tools/setup/install-halide.sh build/halide
	@test -f build/build.ninja || test -f build/Makefile || cmake --fresh -B build -G Ninja
