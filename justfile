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
