# Builds the socket layer for each image, and measures it.

.PHONY: socket-layer test-layer bench-relay

# Cargo knows what is stale.
socket-layer: | setup
	$(CARGO) build --release --locked -p tunic-sockets -p tunic-web-sockets

image: socket-layer

# The same layer, which joins a tunnel by itself, and a stack that lies. No image holds them.
test-layer: | setup
	$(CARGO) build --release --locked -p tunic-sockets-test -p tunic-stack-liar $(STACK_FEATURES)

test-parts: test-layer

bench-relay: build $(VENV) | setup-test ## A relay's CPU per GB, in and outside Gramine [BENCH_ARGS=...]
	@scripts/install-packages linux-perf
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.relay $(BENCH_ARGS)
