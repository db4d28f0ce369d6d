# Each benchmark prints a table, and writes its medians to $(BUILD)/bench/NAME.json.

.PHONY: bench-attest bench-directory bench-exits bench-libssl bench-smm bench-tcp bench-tls

bench-attest: build $(VENV) | setup-test ## Measure what verification and attested links cost
	$(CARGO) build --release --locked -p tunic-attest --example bench_verify
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) tests/bench/attest.py

bench-directory: build $(VENV) | setup-test ## A relay's stalls and memory, and its and a client's start, with 9,000 relays [BENCH_ARGS=...]
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.directory $(BENCH_ARGS)

bench-exits: build emulator $(VENV) | setup-test ## Count enclave exits with and without a usable TSC, emulated [BENCH_ARGS=...]
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.exits $(BENCH_ARGS)

bench-smm: build guest $(VENV) ## Measure the firmware's clock, in QEMU
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) tests/bench/smm.py

TCP_LOAD := $(addprefix $(BUILD)/tcp-load/,client plain server)

$(BUILD)/tcp-load/%: tests/bench/load/%.c tests/bench/load/common.h | setup
	@mkdir -p $(@D)
	gcc -O2 -D_GNU_SOURCE -Wall -Wextra -Wconversion -Werror -o $@ $< $(LOAD_LIBRARIES)

bench-tcp: build tunnel-tests $(TCP_LOAD) $(VENV) ## secureTCP's requests per CPU second [BENCH_ARGS=...]
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.tcp $(BENCH_ARGS)

$(BUILD)/tcp-load/https: LOAD_LIBRARIES := -lssl

bench-tls: build $(BUILD)/tcp-load/https $(VENV) | setup-test ## A web node's rates and costs, in and outside Gramine [BENCH_ARGS=...]
	@scripts/unpack-debian apache2-utils $(BUILD)/debian-ab
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.tls $(BENCH_ARGS)

$(BUILD)/tcp-load/pages: LOAD_LIBRARIES := -lssl

bench-libssl: build libssl-servers $(BUILD)/tcp-load/pages $(VENV) | setup-test ## Four servers' requests per CPU second, on the drop-in libssl and on Debian's [BENCH_ARGS=...]
	PYTHONPATH=tests $(ISOLATED) $(PYTHON) -m bench.libssl $(BENCH_ARGS)
