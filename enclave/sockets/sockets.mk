# Builds the socket layer for the image, and measures it.

.PHONY: socket-layer test-layer bench-relay

# Cargo knows what is stale.
socket-layer: | setup
	$(CARGO) build --release --locked -p tunic-sockets

image: socket-layer

# The same layer, which joins a tunnel by itself. No image holds it.
test-layer: | setup
	$(CARGO) build --release --locked -p tunic-sockets-test

test-parts: test-layer

bench-relay: build $(VENV) | setup-test ## A relay's CPU per GB, in and outside Gramine [BENCH_ARGS=...]
	@scripts/install-packages linux-perf
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.relay $(BENCH_ARGS)
