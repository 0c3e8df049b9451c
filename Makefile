.DEFAULT_GOAL := help
.PHONY: help run build install setup test lint rewrite samples simulate chaos mutants fuzz bench package-check docker

VENV := target/venv/bin
SUITE := cargo test --locked --test suite --
SEEDS ?= 0..30000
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

setup: ## Install what the tests and linters need: Redis, Chromium, Node and Python tools
	@tools/setup.sh tests

# Most tests wait on other processes, so more of them run at once than there are cores.
test: setup ## Run every test
	cargo test --locked -- --test-threads 4

lint: setup ## Check the formatting, and run the linters and type checkers
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --lib
	npx eslint --config tools/eslint.config.js src examples tests tools
	npx tsc --project tools/tsconfig.json
	$(VENV)/ruff check --config tools/ruff.toml examples tests tools
	$(VENV)/ruff format --config tools/ruff.toml --check examples tests tools
	$(VENV)/mypy --strict --cache-dir target/mypy examples/python tools
	luacheck -q --config tools/luacheckrc src/store/redis/*.lua
	shellcheck .ci/run tools/*.sh

rewrite: ## Rewrite openapi/openapi.json and the transcripts from what the code does now
	REWRITE=1 $(SUITE) the_committed_document transcripts

samples: ## Rewrite the samples of the present stored format, as long as it is not released
	REWRITE=1 $(SUITE) the_samples_of_the_present

simulate: ## Run the simulation on many seeds; SEEDS=17..18 TRACE=1 replays one
	SEEDS=$(SEEDS) $(SUITE) every_seed --nocapture

chaos: setup build ## Run the release build through FAULTS faults and OPERATIONS operations on each kind of Redis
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
bench: build ## Time latchd beside its peers; ARGS='growth', 'interfaces' or 'soak' picks another part
	@tools/setup.sh peers
	cp target/release/latchd target/latchd-release
	TEST_BINARY=$(CURDIR)/target/latchd-release cargo bench --locked --bench latchd -- $(ARGS)

package-check: ## Install from the packaged crate and from git, and take a lock with each
	tools/package-check.sh

docker: ## Build the image `latchd`
	docker build --tag latchd .
