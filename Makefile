CARGO := scripts/cargo
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/dolmen
TARGET := $(or $(CARGO_TARGET_DIR),target)
PYTHON := $(CACHE)/python/bin
PYTEST := $(PYTHON)/pytest -p no:cacheprovider

.PHONY: run build dist docs screenshots test test-dist test-druid test-outside chaos chaos-planted soak simulate fuzz lint bench bench-table bench-compaction bench-backup
.NOTPARALLEL:

# Starts three nodes with sample data, and runs until Ctrl-C. DIR and PORT move it.
run: build
	@exec scripts/demo $(TARGET)/release/dolmen $(or $(DIR),dolmen-data) $(or $(PORT),7460)

build:
	@scripts/setup build
	$(CARGO) build --locked --release --package dolmen

dist:
	@scripts/setup build
	scripts/dist

# Rewrites what is generated from the code: the manual's reference, and the console's types.
docs:
	@scripts/setup build python
	REWRITE_DOCS=1 $(CARGO) test --locked --workspace the_manual_lists
	DOLMEN_BINARY=$(TARGET)/debug/dolmen PYTHONPATH=tests $(PYTHON)/python -m manual.reference

screenshots: build
	@scripts/setup python chromium
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m console.screenshots

test:
	@scripts/setup build python postgres mariadb s3 promtool go chromium
	$(CARGO) test --locked --workspace
	DOLMEN_BINARY=$(TARGET)/debug/dolmen $(PYTEST) --numprocesses 2 tests --ignore tests/druid --ignore tests/outside --ignore tests/package

# Installs from each package, and from the git URL of what is committed.
test-dist: dist
	@scripts/setup python
	$(PYTEST) --verbose tests/package $(ARGS)

# Runs real Druid. ARGS go to pytest.
test-druid: build
	@scripts/setup python postgres s3 java
	DOLMEN_BINARY=$(TARGET)/release/dolmen $(PYTEST) --verbose tests/druid $(ARGS)

# Runs PyIceberg's own tests, a Hive metastore, and the example in Java.
test-outside: build
	@scripts/setup python java
	DOLMEN_BINARY=$(TARGET)/release/dolmen $(PYTEST) --verbose tests/outside $(ARGS)

# Injects a thousand faults. ARGS="--help" lists the options.
chaos: build
	@scripts/setup python go
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m chaos.run $(ARGS)

# Shows that the chaos run catches bugs that are put in on purpose.
chaos-planted:
	@scripts/setup build python go
	PYTHONPATH=tests $(PYTHON)/python -m chaos.planted

# Checks that an hour with every core busy causes no election.
soak: build
	@scripts/setup python
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m chaos.soak $(ARGS)

# Runs ten thousand schedules on a simulated network, clock and disk.
simulate:
	@scripts/setup build
	$(CARGO) run --locked --release --package dolmen-simulator -- $(ARGS)

# Sends a node damaged input for some minutes. The debug build also catches overflows. FUZZ_SEED varies it.
fuzz:
	@scripts/setup build python
	$(CARGO) build --locked --package dolmen
	FUZZ_ROUNDS=20000 DOLMEN_BINARY=$(TARGET)/debug/dolmen $(PYTEST) tests/fuzz

lint:
	@scripts/setup build python go lint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	$(CACHE)/cargo-deny-0.19.0/bin/cargo-deny --locked check licenses sources
	shellcheck scripts/* deploy/postinst .ci/run
	$(PYTHON)/ruff check --no-cache tests
	$(PYTHON)/ruff check --no-cache --config tests/ruff.toml examples
	$(PYTHON)/mypy --strict --ignore-missing-imports --cache-dir /dev/null examples/python
	npm run --silent --prefix crates/console lint
	cd tests/chaos/checker && test -z "$$(gofmt -l .)" && go vet .

bench: bench-table bench-compaction bench-backup

# For each of these, ARGS="--help" lists the options.
bench-table:
	@scripts/setup build python postgres java etcd chromium
	$(CARGO) build --locked --release --package dolmen --package dolmen-bench
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m bench $(ARGS)

bench-compaction: build
	@scripts/setup python java
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m bench.compaction $(ARGS)

bench-backup: build
	@scripts/setup python postgres
	DOLMEN_BINARY=$(TARGET)/release/dolmen PYTHONPATH=tests $(PYTHON)/python -m bench.backup $(ARGS)
