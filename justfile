[private]
default:
    @just --list

# Run every test
test *arguments:
    tests/run {{arguments}}

# Run all that CI runs
ci:
    .ci/run

# Write contract.schema.json anew
schema:
    cargo run --quiet -p quorate -- schema > contract.schema.json

# Run the consensus example unstubbed, through OpenAI's and Anthropic's protocols, on a server that speaks both
real-model base_url model="smollm2":
    cargo build --quiet -p quorate
    tests/real-model {{quote(base_url)}} {{quote(model)}}

# Compare the throughput of 1, 2 and 4 workers
bench-scaling:
    cargo build --quiet --release -p quorate
    python3 bench/scaling.py target/release/quorate

# Compare a map over 10,000 items with one over 1,000
bench-width:
    cargo build --quiet --release -p quorate
    python3 bench/width.py target/release/quorate

# Play seeds of generated contracts under simulated faults
simulate seeds="0..4000":
    SEEDS={{quote(seeds)}} cargo test --release -p quorate --test e2e -- --nocapture simulated::

# Put real processes under load and faults. NATS_SERVER names a broker other than the one on the PATH
faults runs="10000" faults="50" seed="1":
    cargo build --quiet --release -p quorate
    target/venv/bin/python3 tests/faults/run.py target/release/quorate --runs {{quote(runs)}} --faults {{quote(faults)}} --seed {{quote(seed)}}

# Fuzz the expression parser and the readers of events
fuzz seconds="300":
    tests/fuzz/run {{quote(seconds)}}

# Keep what this build stores, for later builds to open. Use the oldest broker that is supported
fixtures name:
    FIXTURE={{quote(name)}} tests/run --test e2e -- --ignored write_fixture
    cp -r proto tests/compatibility/{{quote(name)}}/

# Install from packages and from a git URL, and try both outside the checkout
package:
    tests/package install
