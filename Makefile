# The short way in; docs/building.md describes each target. The build itself is CMake's.
.PHONY: all demo test test-full bench gpu-bundle python env lint format clean packages configure
.PHONY: tsan asan asan-compiler fuzz packages-full
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

COMPILE := cmake --build build --parallel $(shell nproc)
FUZZ_SECONDS ?= 1200

# $(call sanitized,FOLDER,SANITIZERS,RUNTIME_ONLY,TARGET)
sanitized = { test -f $1/build.ninja || \
  cmake --fresh -B $1 -G Ninja -DFUSEC_SANITIZE=$2 -DFUSEC_RUNTIME_ONLY=$3; } && \
  cmake --build $1 --parallel $(shell nproc) --target $4
ASAN := address,undefined
# With coverage, so that the fuzzers can share its objects.
ASAN_FUZZ := $(ASAN),fuzzer-no-link

all: configure
	@$(COMPILE)

demo: configure
	@$(COMPILE) --target fusec
	build/bin/fusec explain examples/add_layernorm.mlir
	build/bin/fusec bench examples/add_layernorm.mlir

test: all python
	@tools/run_tests.py

test-full: all python packages-full tsan asan
	@$(MAKE) fuzz FUZZ_SECONDS=30
	@FUSEC_FULL=1 tools/run_tests.py

tsan: packages-full
	@$(call sanitized,build/tsan,thread,ON,runtime-tests)
	build/tsan/bin/runtime-tests --gtest_brief=1

asan: packages-full
	@$(call sanitized,build/asan,$(ASAN_FUZZ),ON,runtime-tests)
	build/asan/bin/runtime-tests --gtest_brief=1

# LLVM's allocators poison memory in their headers, which its own archives would never undo.
asan-compiler: packages-full
	@$(call sanitized,build/asan-compiler,$(ASAN),OFF,fusec-tests)
	ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1 \
	  build/asan-compiler/bin/fusec-tests --gtest_brief=1

fuzz: all env packages-full
	@$(call sanitized,build/asan,$(ASAN_FUZZ),ON,fuzz-readers)
	build/env/bin/python test/sanitize/fuzz.py --seconds $(FUZZ_SECONDS) $(READERS)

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

packages-full: packages
	@tools/setup/install-packages.sh tools/setup/packages-full.txt

# Afresh, since an attempt made before the packages were there has cached the wrong compiler.
configure: packages
	@tools/setup/install-halide.sh build/halide
	@test -f build/build.ninja || test -f build/Makefile || cmake --fresh -B build -G Ninja
