# Each target brings its own RabbitMQ, Redis and PostgreSQL, unless FLOWGATE_*_URL name yours.
SERVERS = scripts/servers run
FLOWGATE = $(or $(CARGO_TARGET_DIR),target)/release/flowgate

.PHONY: demo run test chaos bench build released

demo: build ## Send a run through two workers, kill one, and count what comes out
	@$(SERVERS) $(FLOWGATE) demo

run: build ## Keep a worker and its servers up until Ctrl-C
	@$(SERVERS) scripts/run-worker $(FLOWGATE)

# The tests mostly wait, so more of them run at once than a small machine has cores.
test: released ## Every test but the long ones
	$(SERVERS) cargo test --locked -- --test-threads 5

CHAOS = cargo test --locked --release --test flowgate -- --include-ignored --nocapture --test-threads 1
chaos: released ## Every fault test, with 1,000 kills; then worker kills on Debian's RabbitMQ 3.10
	$(SERVERS) $(CHAOS) faults:: under_kills sixty_four_partitions
	SERVERS_FROM=debian $(SERVERS) $(CHAOS) faults::steps sigkill_at_random thirty_kills is_full_throughout

bench: ## Time flowgate beside two baselines; BENCH picks scenarios
	cargo bench --locked --bench speed -- $(BENCH)

released: # The upgrade tests run it
	@scripts/released-binary >/dev/null

build:
	cargo build --locked --release
