CARGO := scripts/cargo
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dolmen
TARGET := $(or $(CARGO_TARGET_DIR),target)
PYTHON := $(CACHE)/python/bin

.PHONY: run build test lint bench

# Starts three nodes with sample data, and runs until Ctrl-C. DIR and PORT move it.
run: build
	@exec scripts/demo $(TARGET)/release/dolmen $(or $(DIR),dolmen-data) $(or $(PORT),7460)

build:
	@scripts/setup build
	$(CARGO) build --locked --release --package dolmen

test:
	@scripts/setup build python
	$(CARGO) test --locked --workspace
	$(PYTHON)/python tests/python_client.py $(TARGET)/debug/dolmen

lint:
	@scripts/setup build python lint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck scripts/cargo scripts/demo scripts/setup .ci/run
	$(PYTHON)/ruff check --no-cache tests

# Measures Dolmen beside etcd. ARGS="--help" lists the options.
bench: build
	@scripts/setup etcd
	$(CARGO) build --locked --release --package dolmen --package dolmen-bench
	$(TARGET)/release/dolmen-bench --dolmen $(TARGET)/release/dolmen --etcd $(CACHE)/etcd-3.7.4/etcd --dir $(TARGET) $(ARGS)
