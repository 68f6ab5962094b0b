# make           the command and the libraries
# make run       installs what is missing, then runs an example
# make test      installs what is missing, then runs the suites of tests/suites.py; with a GPU, that includes make test-gpu
#                SUITES='unit cases-*' picks suites, and FILTER=PATTERN picks tests within them
#                SAMPLE=yes runs only a part of the longest; SANITIZE=yes runs those of make test-sanitized only so
#                FRAMEWORKS=yes also installs PyTorch, transformers, JAX and Graphviz, whose tests are otherwise skipped
# make test-gpu  the tests that need a GPU, in minutes; test-gpu-long tries every schedule; SUITES='cases random' picks some
# make test-sanitized  some suites under AddressSanitizer and UBSan
# make test-published  the examples' models beside transformers and timm, on weights that it downloads
# make bundle    the programs of the GPU tests and the benchmarks, in BUILD/bundle, for a machine that cannot build
# make fuzz      each of FUZZERS for FUZZ_SECONDS; FUZZERS='npy npz' picks some
# make bench     the cases beside their peers, and their chart; WORKLOADS='softmax irregular' picks some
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

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all run test test-gpu test-gpu-long test-sanitized test-published sanitized bundle fuzz bench install uninstall dist lint format clean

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

# Where NVTX's header may be, if the compiler does not find it by itself.
NVTX_INCLUDE ?= $(addsuffix /include,$(BUILD)/nvtx $(CUDA_HOME) $(CUDA_PATH) /usr/local/cuda /opt/cuda)
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -Iinclude -I$(BUILD) $(addprefix -idirafter ,$(wildcard $(NVTX_INCLUDE)))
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
$(call objects,$(shell grep -l TX_EMBED $(SOURCES))): $(wildcard frontend/*.tx codegen/device/*.cuh codegen/device/*/*.cuh tests/sim/device/*)
$(call objects,$(filter %/profiler.c,$(SOURCES))): $(wildcard $(NVTX_INCLUDE:=/nvtx3/nvToolsExt.h))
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
# Packages that PYTHON lacks are installed into an environment of our own. The shell looks for it, since make would
# look before the first line of a recipe had made it.
TOOL_PYTHON = $$(command -v $(BUILD)/venv/bin/python3 || echo $(PYTHON))
RUN_TESTS = $(TOOL_PYTHON) -m tests --jobs $(JOBS) $(if $(filter yes,$(SAMPLE)),--sample) $(if $(FILTER),--only '$(FILTER)')
SANITIZING := $(filter yes,$(SANITIZE))
# All that the GPU tests and bench/all start or load.
GPU_PROGRAMS := $(addprefix $(BUILD)/,tcc tcc-batch tcc-noisy tcc-sim tcc-sim-batch libtx.so libtx-sim.so) $(CLIENTS)

export TX_BUILD := $(abspath $(BUILD))
export TX_LIBRARY := $(TX_BUILD)/libtx.so
test test-gpu test-gpu-long test-sanitized $(BUILD)/seeds: export TX_CACHE_DIR := $(TX_BUILD)/cache

run:
	@$(PROVIDE) build
	@echo Building && $(MAKE) $(PARALLEL) --silent $(BUILD)/tcc
	$(BUILD)/tcc examples/softmax.tx

test:
	@$(PROVIDE) build test $(if $(filter yes,$(FRAMEWORKS)),frameworks) $(if $(SANITIZING),sanitize)
	@echo Building && $(MAKE) $(PARALLEL) --silent all bundle $(if $(SANITIZING),sanitized,$(BUILD)/tx-tests) >/dev/null
	@rm -rf $(BUILD)/cache $(BUILD)/sanitized/cache
	@$(RUN_TESTS) $(if $(SANITIZING),--sanitize) $(SUITES:%='%')

ifeq ($(and $(filter test-gpu%,$(MAKECMDGOALS)),$(shell $(PYTHON) scripts/driver_major.py 2>/dev/null)),)
test-gpu test-gpu-long:
	@echo 'SKIPPED: the GPU tests, since there is no GPU'
else
test-gpu test-gpu-long: $(GPU_PROGRAMS)
	@$(RUN_TESTS) $(if $(filter %-long,$@),--long) $(or $(SUITES:%='gpu/%'),gpu)
endif

# Python can load only the plain library.
test-sanitized:
	@$(PROVIDE) build test sanitize
	@echo Building && $(MAKE) $(PARALLEL) --silent $(BUILD)/libtx.so sanitized
	@rm -rf $(BUILD)/sanitized/cache
	@$(RUN_TESTS) $(or $(SUITES:%='sanitized/%'),sanitized)

test-published:
	@$(PROVIDE) build frameworks
	@$(MAKE) $(PARALLEL) --silent $(BUILD)/libtx.so
	@$(RUN_TESTS) published

bundle: $(GPU_PROGRAMS)
	@OBJCOPY='$(OBJCOPY)' scripts/bundle $(BUILD) $^

bench: all $(filter $(BUILD)/bench/%,$(CLIENTS)) $(addprefix $(BUILD)/examples/,generate serve train)
	PYTHON='$(PYTHON)' bench/all $(WORKLOADS)

# ---- Sanitizing and fuzzing

CLANG ?= clang
FUZZ_SECONDS ?= 60
SANITIZERS := -O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
COVERAGE := -fsanitize=fuzzer-no-link -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
# Where newer kernels place a PIE, an older AddressSanitizer sometimes cannot start.
SANITIZED := BUILD=$(BUILD)/sanitized CC=$(CLANG) LDFLAGS=-no-pie CFLAGS='$(SANITIZERS)'
FUZZED := BUILD=$(BUILD)/fuzz CC=$(CLANG) LDFLAGS=-no-pie CFLAGS='$(SANITIZERS) $(COVERAGE)'

# The links lead that build to the tools that were installed for this one.
sanitized:
	@mkdir -p $(BUILD)/sanitized && ln -sfn ../venv ../nvrtc ../nvtx $(BUILD)/sanitized/
	@tests/support/sanitized $(MAKE) $(SANITIZED) \
	  $(addprefix $(BUILD)/sanitized/,tcc tcc-sim tx-tests seeds $(FUZZERS:%=%-fuzzer))

fuzz:
	@$(PROVIDE) build test sanitize
	@echo Building && $(MAKE) $(PARALLEL) --silent $(BUILD)/seeds
	@$(MAKE) $(PARALLEL) --silent $(FUZZED) $(FUZZERS:%=$(BUILD)/fuzz/%-fuzzer)
	tests/fuzz/run $(BUILD)/fuzz $(BUILD)/seeds $(FUZZ_SECONDS) $(FUZZERS)

$(BUILD)/seeds: tests/fuzz/seeds.py $(BUILD)/tcc-sim $(wildcard tests/conformance/cases/*.tx)
	rm -rf $@ && $(TOOL_PYTHON) -m tests.fuzz.seeds $(BUILD)/tcc-sim $@.new && mv $@.new $@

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
	@$(TOOL_PYTHON) -m ruff check
	@$(TOOL_PYTHON) -m ruff format --check
	@$(TOOL_PYTHON) -m mypy
# With its default budget for a function, the analyser takes seven times as long.
$(SOURCES:%=lint/%): lint/%: % $(GENERATED)
	@clang-tidy --quiet $< -- $(LANGUAGE) -fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=20000

format:
	clang-format -i $(FORMATTED)
	@$(TOOL_PYTHON) -m ruff format

clean:
	rm -rf $(BUILD)
