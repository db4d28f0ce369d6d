# The programs that test and measure the store. The store itself reaches tor through enclave/tor.

PIR_PEER_DIR := $(BUILD)/pir-peer

.PHONY: pir-probes lint-pir-peer bench-pir bench-stash

pir-probes: | setup
	$(CARGO) build --release --locked -p tunic-pir-probes

# The peer is outside the workspace, and only the benchmark builds it.
lint-pir-peer: | setup-lint
	$(CARGO) fmt --check --manifest-path pir-plugin/peer/Cargo.toml

lint: lint-pir-peer

# The peer uses AVX2 only where the compiler may. It is built with `-r`, because for `--release`
# scripts/cargo replaces the flags.
bench-pir: build pir-probes $(VENV) | setup-test ## Measure private lookups, beside another ORAM
	RUSTFLAGS=-Ctarget-cpu=native $(CARGO) build -r --locked \
	  --manifest-path pir-plugin/peer/Cargo.toml --target-dir $(PIR_PEER_DIR)
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) tests/bench/pir.py

bench-stash: pir-probes $(VENV) ## Measure how full the ORAM's stash gets
	PYTHONPATH=tests $(PYTHON) tests/bench/stash.py
