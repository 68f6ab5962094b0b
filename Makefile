# make           the command and the libraries
# make run       installs what is missing, then runs an example
# make test      installs what is missing, then runs each of TESTS, which are targets too
#                SAMPLE=yes runs only a part of the longest
#                FRAMEWORKS=yes also installs PyTorch, transformers, JAX and Graphviz, whose tests are otherwise skipped
# make test-published  the examples' models beside transformers and timm, on weights that it downloads
# make test-sanitized  some of those under AddressSanitizer and UBSan; make test SANITIZE=yes runs them only so
# make test-gpu  the tests that need a GPU, in minutes; test-gpu-long tries every schedule; SUITES='cases random' picks some
# make bundle    those tests' programs and the benchmarks', in BUILD/bundle, for a machine that cannot build
# make fuzz      each of FUZZERS for FUZZ_SECONDS; FUZZERS='npy npz' picks some
# make bench     the workloads beside their peers, and their chart; WORKLOADS='softmax rope' picks some
# make install   into PREFIX, under DESTDIR; COMMAND=txc gives the command another name. Also make uninstall
# make dist      a source archive of the last commit, in dist/
# make lint, make format, make clean
#
# INSTALL=no only names what is missing. BUILD is the output folder. New source and test files are found by wildcard.

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= python3
INSTALL ?= yes
OBJCOPY ?= objcopy
JOBS ?= $(shell nproc)
SONAME := libtx.so.1
TESTS := test-c test-python test-package test-cases-cpu test-cases-sim test-cases-large test-workloads test-skeletons test-attention test-gradients test-random test-threads test-files test-emit test-examples test-gpu
SANITIZED_TESTS := test-c test-cases-cpu test-cases-sim
# Those of pytest's that only run the command. The others load the library into Python or measure its memory,
# and those of attention spend their time in simulated kernels, which are not sanitized.
COMMAND_TESTS := $(filter-out %/test_digits.py %/test_attention.py,$(wildcard tests/system/cli/test_*.py tests/system/files/test_*_files.py))

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all run test $(TESTS) test-sanitized test-command test-seeds test-published test-gpu-long bundle fuzz bench install uninstall dist lint format clean

all: $(BUILD)/tcc $(BUILD)/libtx.so $(BUILD)/libtx.a

# ---- What there is

files = $(sort $(foreach folder,$(1),$(wildcard $(folder)/$(2) $(folder)/*/$(2) $(folder)/*/*/$(2) $(folder)/*/*/*/$(2))))
objects = $(patsubst %.c,$(BUILD)/%.o,$(1))

LIBRARY_FOLDERS := base ir frontend passes codegen runtime
LIBRARY_SOURCES := $(call files,$(LIBRARY_FOLDERS),*.c)
GENERATED := $(patsubst %,$(BUILD)/%.c,$(basename $(wildcard frontend/syntax/*.[yl])))
COMMAND_SOURCES := $(call files,cli,*.c)
SIMULATOR_SOURCES := $(filter-out %_test.c,$(wildcard tests/sim/*.c))
# Each of these is a program of its own over the shared library.
CLIENT_SOURCES := $(wildcard examples/*.c bench/*.c tests/gpu/*.c)
# Each of these wraps a part of the command.
NOISE_SOURCE := tests/random/noise.c
BATCH_SOURCE := tests/runner/batch.c
FUZZ_SOURCES := $(wildcard tests/fuzz/*.c)
TEST_SOURCES := $(filter-out $(CLIENT_SOURCES) $(NOISE_SOURCE) $(BATCH_SOURCE) $(FUZZ_SOURCES),$(call files,tests,*.c))
SOURCES := $(LIBRARY_SOURCES) $(COMMAND_SOURCES) $(CLIENT_SOURCES) $(TEST_SOURCES) $(NOISE_SOURCE) $(BATCH_SOURCE) $(FUZZ_SOURCES)

LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES)) $(GENERATED:.c=.o)
CLIENTS := $(CLIENT_SOURCES:%.c=$(BUILD)/%)
FUZZERS ?= $(patsubst tests/fuzz/%_fuzzer.c,%,$(filter %_fuzzer.c,$(FUZZ_SOURCES)))

# ---- Compiling

LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -Iinclude -I$(BUILD)
WARNINGS := -Wall -Wextra
# The evaluator is the judge of rounding, so nothing may be contracted, and its strips are plain loops.
CODE := -fPIC -fvisibility=hidden -pthread -ffp-contract=off -ftree-vectorize
LIBRARIES := -ljansson -lz -lxxhash -ldl -lm -pthread
# A warning from some newer compiler must not stop a user's build; CI sets this to -Werror.
WERROR ?=
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(WERROR) $(CODE) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -o $@

$(BUILD)/tests/%.o: override WERROR :=

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE)
$(GENERATED:.c=.o): %.o: %.c
	$(COMPILE)
$(BUILD)/%.c $(BUILD)/%.h: %.y
	@mkdir -p $(@D)
	bison -Wall $(WERROR) --defines=$(BUILD)/$*.h -o $(BUILD)/$*.c $<
$(BUILD)/%.c $(BUILD)/%.h: %.l
	@mkdir -p $(@D)
	flex --header-file=$(BUILD)/$*.h -o $(BUILD)/$*.c $<

# The compiler lists neither a generated header before it exists nor the files that TX_EMBED reads.
$(filter $(BUILD)/frontend/%,$(LIBRARY_OBJECTS)): | $(GENERATED) $(GENERATED:.c=.h)
$(call objects,$(shell grep -l TX_EMBED $(SOURCES))): $(wildcard frontend/*.tx codegen/device/* tests/sim/device/*)
-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)) $(GENERATED:.c=.o))

# ---- Linking

$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) scripts/exports.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,scripts/exports.map $(LIBRARY_OBJECTS) $(LIBRARIES)
$(BUILD)/libtx.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# One object in which all but tx.h is local, so that no name of ours can clash with a user's.
$(BUILD)/libtx.a: $(LIBRARY_OBJECTS)
	$(CC) -r -nostdlib -o $(BUILD)/libtx.o $^
	$(OBJCOPY) --localize-hidden $(BUILD)/libtx.o
	rm -f $@ && $(AR) qcs $@ $(BUILD)/libtx.o

# The command and the tests use the internals too. Linked before this archive, the simulator takes the place
# of runtime/cuda/load.c.
$(BUILD)/internals.a: $(LIBRARY_OBJECTS) $(call objects,$(filter-out cli/main.c,$(COMMAND_SOURCES)))
	rm -f $@ && $(AR) qcs $@ $^
$(BUILD)/tcc: $(BUILD)/cli/main.o $(BUILD)/internals.a
	$(LINK) $^ $(LIBRARIES)
$(BUILD)/tcc-sim: $(BUILD)/cli/main.o $(call objects,$(SIMULATOR_SOURCES)) $(BUILD)/internals.a
	$(LINK) $^ $(LIBRARIES)
$(BUILD)/tcc-noisy: $(BUILD)/cli/main.o $(call objects,$(NOISE_SOURCE)) $(BUILD)/internals.a
	$(LINK) -Wl,--wrap=tx_check_results $^ $(LIBRARIES)
$(BUILD)/tcc-batch $(BUILD)/tcc-sim-batch: $(BUILD)/cli/main.o $(call objects,$(BATCH_SOURCE)) $(BUILD)/internals.a
	$(LINK) -Wl,--wrap=main,--wrap=tx_load_driver $(filter %.o,$^) $(BUILD)/internals.a $(LIBRARIES)
$(BUILD)/tcc-sim-batch: $(call objects,$(SIMULATOR_SOURCES))
$(BUILD)/libtx-sim.so: $(filter-out %/cuda/load.o,$(LIBRARY_OBJECTS)) \
    $(call objects,$(SIMULATOR_SOURCES) tests/support/simulated_gpu.c)
	$(LINK) -shared $^ $(LIBRARIES)
$(BUILD)/tx-tests: $(call objects,$(TEST_SOURCES)) $(BUILD)/internals.a
	$(LINK) $^ -lcriterion $(LIBRARIES)
$(BUILD)/%-fuzzer: $(BUILD)/tests/fuzz/%_fuzzer.o $(BUILD)/tests/fuzz/harness.o $(BUILD)/internals.a
	$(LINK) -fsanitize=fuzzer $^ $(LIBRARIES)
$(BUILD)/source-fuzzer: $(BUILD)/tests/fuzz/source_mutator.o
.SECONDARY: $(call objects,$(FUZZ_SOURCES))

$(CLIENTS): %: %.o $(BUILD)/libtx.so
	$(LINK) $< -L$(BUILD) -ltx -Wl,-rpath,$(abspath $(BUILD)) -ldl -lm -pthread

# ---- Running

PROVIDE = INSTALL=$(INSTALL) CC='$(CC)' CLANG='$(CLANG)' PYTHON='$(PYTHON)' scripts/install $(BUILD)
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
# Packages that PYTHON lacks are installed into an environment of our own.
TOOL_PYTHON = $(firstword $(wildcard $(BUILD)/venv/bin/python3) $(PYTHON))
CASES = $(PYTHON) -m tests.conformance.run --jobs $(JOBS)
PYTEST = $(TOOL_PYTHON) -m pytest -n $(JOBS) --dist loadfile -o cache_dir=$(BUILD)/pytest $(if $(FILTER),-k '$(FILTER)')
ACCEPT = $(TOOL_PYTHON) -m tests.kernels.accept --jobs $(JOBS)

SANITIZING := $(filter yes,$(SANITIZE))
SAMPLING := $(filter yes,$(SAMPLE))
COMMA := ,

export TX_BUILD := $(abspath $(BUILD))
export TX_LIBRARY := $(TX_BUILD)/libtx.so
$(TESTS) test-command test-gpu-long: export TX_CACHE_DIR := $(TX_BUILD)/cache

run:
	@$(PROVIDE) build
	@echo Building && $(MAKE) $(PARALLEL) --silent $(BUILD)/tcc
	$(BUILD)/tcc examples/softmax.tx

test:
	@$(PROVIDE) build test $(if $(filter yes,$(FRAMEWORKS)),frameworks)
	@echo Building && $(MAKE) $(PARALLEL) --silent all $(GPU_PROGRAMS) $(if $(SANITIZING),,$(BUILD)/tx-tests)
	@rm -rf $(BUILD)/cache
	@$(MAKE) -j1 --keep-going $(if $(SANITIZING),$(filter-out $(SANITIZED_TESTS),$(TESTS)) test-sanitized,$(TESTS))

test-c: $(BUILD)/tx-tests $(BUILD)/tcc $(BUILD)/tcc-sim
	$< --jobs $(JOBS) --timeout 120 $(if $(FILTER),--filter '$(FILTER)')

test-python: all bundle
	$(PYTEST) $(if $(SANITIZING),$(COMMAND_TESTS:%=--ignore=%))

test-package:
	SAMPLE=$(SAMPLING) INSTALL=$(INSTALL) JOBS=$(JOBS) PYTHON='$(PYTHON)' tests/system/package/run

test-cases-cpu: $(BUILD)/tcc
	$(CASES) -- $< --device cpu

test-cases-sim: $(BUILD)/tcc $(BUILD)/tcc-sim
	$(CASES) -- tests/conformance/simulate

# Under the sanitizers, each would take a minute.
test-cases-large: $(BUILD)/tcc $(BUILD)/tcc-sim
	$(CASES) --cases tests/conformance/large -- $< --device cpu
	$(CASES) --cases tests/conformance/large -- tests/conformance/simulate

test-workloads test-files: test-%: $(BUILD)/tcc-sim
	$(ACCEPT) $* --tiny -- $< --tune off

test-skeletons: $(BUILD)/tcc-sim
	$(ACCEPT) skeletons --schedules $(if $(SAMPLING),7,0$(COMMA)7) -- $<
	$(ACCEPT) products --schedules 1 -- $<
	$(ACCEPT) bundles --schedules 0 -- $<
	$(ACCEPT) deferred --tiny -- $<
	$(if $(SAMPLING),,TX_SIM_ARCH=80 $(ACCEPT) skeletons --schedules 0 --only 'matmul_*' -- $<)

test-attention: $(BUILD)/tcc-sim
	$(ACCEPT) attention --schedules 0 --count 10 -- $<
	TX_SIM_ARCH=86 $(ACCEPT) attention --schedules 1 --count 10 $(if $(SAMPLING),--only 'seed*') -- $<

test-gradients: $(BUILD)/tcc-sim
	$(ACCEPT) gradients --tiny --schedules 0 --count $(if $(SAMPLING),3,10) -- $< --tune off

test-random: $(BUILD)/tcc $(BUILD)/tcc-sim $(BUILD)/tcc-noisy
	$(TOOL_PYTHON) -m tests.random.run --jobs $(JOBS) --count 60

test-threads:
	JOBS=$(JOBS) CC='$(CC)' tests/unit/faults/threads $(BUILD)

test-emit: $(BUILD)/tcc
	$(ACCEPT) emit $(if $(SAMPLING),--only sm_75 --only sm_120)

# `generate` needs a checkpoint, so tests/system/models runs it.
test-examples: $(filter-out %/generate,$(filter $(BUILD)/examples/%,$(CLIENTS)))
	for example in $^; do $$example || exit; done

test-published:
	@$(PROVIDE) build frameworks
	@$(MAKE) $(PARALLEL) --silent $(BUILD)/libtx.so
	$(TOOL_PYTHON) tests/system/models/published.py

# All that tests/gpu/run.py and bench/all start or load.
GPU_PROGRAMS := $(addprefix $(BUILD)/,tcc tcc-batch tcc-noisy tcc-sim tcc-sim-batch libtx.so libtx-sim.so) $(CLIENTS)

ifeq ($(and $(filter test-gpu%,$(MAKECMDGOALS)),$(shell $(PYTHON) scripts/driver_major.py 2>/dev/null)),)
test-gpu test-gpu-long:
	@echo 'SKIPPED: the GPU tests, since there is no GPU'
else
test-gpu test-gpu-long: $(GPU_PROGRAMS)
	$(TOOL_PYTHON) -m tests.gpu.run --jobs $(JOBS) $(if $(filter %-long,$@),--long) $(SUITES:%='%')
endif

bundle: $(GPU_PROGRAMS)
	@OBJCOPY='$(OBJCOPY)' scripts/bundle $(BUILD) $^

bench: all $(filter $(BUILD)/bench/%,$(CLIENTS)) $(BUILD)/examples/generate
	PYTHON='$(PYTHON)' bench/all $(WORKLOADS)

# ---- Sanitizing and fuzzing

CLANG ?= clang
FUZZ_SECONDS ?= 60
SANITIZERS := -O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
COVERAGE := -fsanitize=fuzzer-no-link -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
# Where newer kernels place a PIE, an older AddressSanitizer sometimes cannot start.
SANITIZED := BUILD=$(BUILD)/sanitized CC=$(CLANG) LDFLAGS=-no-pie CFLAGS='$(SANITIZERS)'
FUZZED := BUILD=$(BUILD)/fuzz CC=$(CLANG) LDFLAGS=-no-pie CFLAGS='$(SANITIZERS) $(COVERAGE)'

# The links lead that build to the tools that were installed for this one. Python can load only the plain library.
test-sanitized:
	@$(PROVIDE) build test sanitize
	@mkdir -p $(BUILD)/sanitized && ln -sfn ../venv ../nvrtc $(BUILD)/sanitized/
	@echo Building && $(MAKE) -j$(JOBS) --silent $(BUILD)/libtx.so
	@$(MAKE) -j$(JOBS) --silent $(SANITIZED) \
	  $(addprefix $(BUILD)/sanitized/,tcc tcc-sim tx-tests $(FUZZERS:%=%-fuzzer))
	@rm -rf $(BUILD)/sanitized/cache
	@tests/support/sanitized $(MAKE) -j1 --keep-going $(SANITIZED) TX_LIBRARY=$(TX_LIBRARY) \
	  $(SANITIZED_TESTS) test-command test-seeds

test-command: $(BUILD)/tcc $(BUILD)/tcc-sim
	$(PYTEST) $(COMMAND_TESTS)

test-seeds: $(BUILD)/seeds $(FUZZERS:%=$(BUILD)/%-fuzzer)
	@for name in $(FUZZERS); do \
	  $(BUILD)/$$name-fuzzer $</$$name/* 2>$(BUILD)/$$name.log || { tail $(BUILD)/$$name.log; exit 1; }; \
	  echo "$$name: $$(grep -c ^Executed $(BUILD)/$$name.log) seeds passed"; \
	done

fuzz:
	@$(PROVIDE) build test sanitize
	@echo Building && $(MAKE) $(PARALLEL) --silent $(BUILD)/seeds
	@$(MAKE) $(PARALLEL) --silent $(FUZZED) $(FUZZERS:%=$(BUILD)/fuzz/%-fuzzer)
	tests/fuzz/run $(BUILD)/fuzz $(BUILD)/seeds $(FUZZ_SECONDS) $(FUZZERS)

$(BUILD)/seeds: tests/fuzz/seeds.py $(BUILD)/tcc-sim $(wildcard tests/conformance/cases/*.tx)
	rm -rf $@ && $(TOOL_PYTHON) $< $(BUILD)/tcc-sim $@.new && mv $@.new $@

# ---- Installing

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
DATADIR = $(PREFIX)/share
MANDIR = $(DATADIR)/man
COMMAND = tcc
VERSION = $(shell sed -n 's/^.define TX_VERSION "\(.*\)"/\1/p' include/tx.h)
DEPLOYED := BUILD SONAME LIBRARIES VERSION COMMAND DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR

install: all
install uninstall:
	@$(foreach name,$(DEPLOYED),$(name)='$(subst ','\'',$($(name)))') scripts/deploy $@

dist:
	@test -e .git || { echo 'error: make dist needs a git checkout' >&2; exit 1; }
	@git diff --quiet HEAD || echo 'note: changes that are not committed are left out' >&2
	@mkdir -p dist
	git archive --prefix=tcc-$(VERSION)/ -o dist/tcc-$(VERSION).tar.gz HEAD

# ---- Keeping tidy

FORMATTED := $(SOURCES) $(foreach kind,*.h *.cuh,$(call files,include $(LIBRARY_FOLDERS) cli bench tests,$(kind)))

lint:
	@$(PROVIDE) build test lint
	@$(MAKE) $(PARALLEL) --keep-going --output-sync lint-format lint-python $(SOURCES:%=lint/%)

.PHONY: lint-format lint-python $(SOURCES:%=lint/%)
lint-format:
	@clang-format --dry-run -Werror $(FORMATTED)
lint-python:
	$(TOOL_PYTHON) -m ruff check
	$(TOOL_PYTHON) -m ruff format --check
	$(TOOL_PYTHON) -m mypy
# With its default budget for a function, the analyser takes seven times as long.
$(SOURCES:%=lint/%): lint/%: % $(GENERATED)
	@clang-tidy --quiet $< -- $(LANGUAGE) -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=20000

format:
	clang-format -i $(FORMATTED)
	$(TOOL_PYTHON) -m ruff format

clean:
	rm -rf $(BUILD)
