.DEFAULT_GOAL := help
.PHONY: help run build install setup bindings test test-clients test-valkey lint rewrite samples simulate model chaos mutants fuzz bench packages package-check docker

VENV := target/venv/bin
SUITE := cargo test --locked --workspace --test suite --
DYLIB := $(if $(filter Darwin,$(shell uname)),dylib,so)
PYTHON_CODE := benches clients/python examples tests tools
SEEDS ?= 0..100000
FAULTS ?= 70
OPERATIONS ?= 340000
FUZZ_SECONDS ?= 120

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

run: ## Build and start the service on localhost:7340; ARGS='--store …' adds flags
	cargo run --release --locked -- serve $(ARGS)

build: ## Build target/release/latchd
	cargo build --release --locked

install: ## Put latchd on your PATH
	cargo install --path . --locked

setup: ## Install what the tests and linters need: Redis, PostgreSQL, Chromium, Node and Python tools
	@tools/setup.sh tests

# It builds the tests too, so that they and the packages share every dependency.
bindings: setup ## Make clients/python and clients/node usable in place, with debug builds
	cargo build --locked --workspace --all-targets
	npx tsc --project clients/node
	install target/debug/liblatchd_python.$(DYLIB) clients/python/latchd/_native.abi3.so
	install target/debug/liblatchd_node.$(DYLIB) clients/node/dist/latchd.node

# Most tests wait on other processes, so more of them run at once than there are cores.
test: test-clients ## Run every test
	cargo test --locked --workspace -- --test-threads 4

test-clients: bindings ## Run the tests of the Python and Node packages
	$(VENV)/pytest --quiet clients/python
	npx tsc --project clients/node/tests
	node --test --test-concurrency 3 --test-timeout 180000 clients/node/tests/built/*.test.js

test-valkey: setup ## Run the tests of Redis on Valkey
	@tools/setup.sh valkey
	PATH="$$PATH:$(CURDIR)/target/valkey/bin" TEST_REDIS=valkey-server $(SUITE) redis recovery:: topology:: --test-threads 4

lint: setup ## Check the formatting, and run the linters and type checkers
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --lib --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --lib
	npx tsc --project clients/node
	npx tsc --project tools/tsconfig.json
	npx eslint --config tools/eslint.config.js benches clients/node src examples tests tools
	$(VENV)/ruff check --config tools/ruff.toml $(PYTHON_CODE)
	$(VENV)/ruff format --config tools/ruff.toml --check $(PYTHON_CODE)
	$(VENV)/mypy --strict --cache-dir target/mypy benches clients/python/latchd examples/fastapi tools
	luacheck -q --config tools/luacheckrc src/store/redis/*.lua
	$(VENV)/sqlfluff lint --config tools/sqlfluff.cfg src/store/postgres
	shellcheck .ci/run tools/*.sh

rewrite: ## Rewrite openapi/openapi.json and the transcripts from what the code does now
	REWRITE=1 $(SUITE) the_committed_document transcripts

samples: ## Rewrite the samples of the present stored format, as long as it is not released
	REWRITE=1 $(SUITE) the_samples_of_the_present

simulate: ## Run the simulation on many seeds; SEEDS=17..18 TRACE=1 replays one
	SEEDS=$(SEEDS) $(SUITE) every_seed --nocapture

model: ## Check every state of a small model of the roll call, with spin
	@tools/setup.sh model
	tools/model-check.sh

chaos: setup build ## Run the release build through FAULTS faults and OPERATIONS operations on each shared store
	TEST_BINARY=$(CURDIR)/target/release/latchd FAULTS=$(FAULTS) OPERATIONS=$(OPERATIONS) $(SUITE) chaos:: --nocapture --test-threads 3

mutants: setup ## Break each safety rule in a copy of the code, and see a test catch it
	$(VENV)/python tools/mutants.py $(ARGS)

# libFuzzer's instrumentation is not in stable Rust's list of flags, which RUSTC_BOOTSTRAP lifts.
fuzz: ## Fuzz the record decoder and the parameter parser, FUZZ_SECONDS each
	@command -v cargo-fuzz >/dev/null || cargo install cargo-fuzz --locked
	for target in record params; do \
		RUSTC_BOOTSTRAP=1 cargo fuzz run --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

# `cargo bench` builds the binary again with the tests' features, so the real one is set aside first.
bench: packages ## Time latchd beside its peers; ARGS='libraries', 'growth', 'interfaces' or 'soak' picks a part
	@tools/setup.sh peers
	rm -rf target/installed
	$(VENV)/pip install --quiet --disable-pip-version-check --target target/installed/python target/packages/*.whl
	npm install --no-audit --no-fund --prefix target/installed ./target/packages/*.tgz
	cp target/release/latchd target/latchd-release
	TEST_BINARY=$(CURDIR)/target/latchd-release cargo bench --locked --bench latchd -- $(ARGS)

packages: setup ## Write a wheel, an npm tarball and an archive of the binary to target/packages
	tools/packages.sh

package-check: packages ## Install each package, the crate and the git checkout elsewhere, and take a lock with each
	tools/package-check.sh

docker: ## Build the image `latchd`
	docker build --tag latchd .
