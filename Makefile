# Each target brings its own RabbitMQ, Redis and PostgreSQL, unless FLOWGATE_*_URL name yours.
SERVERS = scripts/servers run
FLOWGATE = $(or $(CARGO_TARGET_DIR),target)/release/flowgate

.PHONY: demo run test chaos bench build

demo: build ## Send a run through two workers, kill one, and count what comes out
	@$(SERVERS) $(FLOWGATE) demo

run: build ## Keep a worker and its servers up until Ctrl-C
	@$(SERVERS) scripts/run-worker $(FLOWGATE)

test: ## Every test but the long fault tests
	$(SERVERS) cargo test --locked

chaos: ## Every fault test, with 1,000 kills
	$(SERVERS) cargo test --locked --release --test flowgate faults:: -- --include-ignored --nocapture --test-threads 1

bench: ## Time flowgate beside two baselines; BENCH picks scenarios
	cargo bench --locked --bench speed -- $(BENCH)

build:
	cargo build --locked --release
