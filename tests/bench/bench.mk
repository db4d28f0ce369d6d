# Each benchmark prints a table, and writes its medians to $(BUILD)/bench/NAME.json.

.PHONY: bench-attest

bench-attest: build $(VENV) | setup-test ## Measure what verification and attested links cost
	$(CARGO) build --release --locked -p tunic-attest --example bench_verify
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) tests/bench/attest.py
