# libFuzzer on every file in fuzz_targets/. The crate has cargo-fuzz's layout, but these flags
# give the same coverage feedback on a stable compiler with no tool to install.

FUZZ_SECONDS ?= 30
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/fuzz_targets/*.rs)))
FUZZ_DIR := $(BUILD)/fuzz
# Naming the target keeps the flags off build scripts, which do not link libFuzzer.
FUZZ_TRIPLE := $(shell uname -m)-unknown-linux-gnu
FUZZ_FLAGS := --cfg fuzzing -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-, \
  level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: fuzz fuzz-targets

fuzz-targets: | setup
	@scripts/install-packages g++
	RUSTFLAGS='$(FUZZ_FLAGS)' $(CARGO) build --manifest-path tests/fuzz/Cargo.toml \
	  --target $(FUZZ_TRIPLE) --target-dir $(FUZZ_DIR)/cargo

fuzz: fuzz-targets ## Fuzz each parser [FUZZ_SECONDS=30] [FUZZ_TARGETS=...]
	@for target in $(FUZZ_TARGETS); do \
	  corpus=$(FUZZ_DIR)/corpus/$$target; log=$(FUZZ_DIR)/$$target.log; \
	  mkdir -p $$corpus; printf '%-14s' $$target; \
	  FUZZ_CORPUS=$$corpus $(FUZZ_DIR)/cargo/$(FUZZ_TRIPLE)/debug/$$target $$corpus \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=$(FUZZ_DIR)/$$target- \
	    2>$$log || { echo failed; tail -n 30 $$log; exit 1; }; \
	  tail -n 1 $$log; \
	done
