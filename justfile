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

# Write the manual's pages of commands and settings, and the OpenAPI document, anew
reference:
    cargo run --quiet -p quorate -- reference commands > docs/reference/commands.md
    cargo run --quiet -p quorate -- reference settings > docs/reference/settings.md
    cargo run --quiet -p quorate -- reference openapi > docs/openapi.json

# Run the consensus example unstubbed, through OpenAI's and Anthropic's protocols, on a server that speaks both
real-model base_url model="smollm2":
    cargo build --quiet -p quorate
    tests/real-model {{quote(base_url)}} {{quote(model)}}

# Stream the chat example from a real model, in a browser
real-chat base_url model="smollm2":
    cargo build --quiet -p quorate
    REAL_MODEL_URL={{quote(base_url)}} REAL_MODEL={{quote(model)}} tests/chat/run target/debug/quorate real-model.check.js

# Compare speed and memory with Restate's and LangGraph's. NATS_SERVER names a broker of 2.14 or later
bench peers="../shared/peers/run": release
    python3 bench/speed.py target/release/quorate {{quote(peers)}}

# Measure at a size and at ten times that size: calls, waiting, retention, shapes
bench-growth *measures: release
    python3 bench/growth.py target/release/quorate {{measures}}

# Time the console on a run of 10,000 items
bench-console: release
    tests/console/run target/release/quorate --bench

# Measure what sealing costs, against a build from before it, and how long erasures take
bench-erasure unsealed: release
    python3 bench/erasure.py target/release/quorate {{quote(unsealed)}}

# Measure the memory of a thousand calls to one async function: `--typescript` for that SDK
bench-functions *options: release
    target/venv/bin/python3 bench/functions.py target/release/quorate {{options}}

# Compare the throughput of 1, 2 and 4 workers
bench-scaling: release
    python3 bench/scaling.py target/release/quorate

[private]
release:
    cargo build --quiet --release -p quorate

# Run every test of a fleet on the broker of 2.14 or later that NATS_SERVER names. CI runs only some of them there
test-newer-broker:
    tests/run --test e2e -- --include-ignored --skip write_fixture fleet::

# Run Agent Actions projects with Quorate and with that package itself, and compare the results
test-agent-actions:
    cargo build --quiet -p quorate
    tests/formats/against-agent-actions target/debug/quorate

# Play seeds of generated contracts under simulated faults
simulate seeds="0..4500":
    SEEDS={{quote(seeds)}} cargo test --profile simulation -p quorate --test e2e -- --nocapture simulated::

# Run the slow tests of the front ends, which wait out Slack's refusals
front-ends:
    cargo build --quiet -p quorate
    tests/front-ends/run target/debug/quorate -m slow

# Run the slow tests of batches, which kill the command at random
batches:
    cargo build --quiet -p quorate
    tests/providers/run target/debug/quorate -m slow

# Put real processes under load and every kind of fault, as root. NATS_SERVER names a broker other than the one on the PATH
faults runs="10000" faults="50" seed="1" brokers="3" *options: release
    target/venv/bin/python3 tests/faults/run.py target/release/quorate --runs {{quote(runs)}} --faults {{quote(faults)}} --seed {{quote(seed)}} --brokers {{quote(brokers)}} --kinds all --database postgres --overlap 0.5 --rate 22 {{options}}

# Fuzz the expression parser and the readers of events
fuzz seconds="300":
    tests/fuzz/run {{quote(seconds)}}

# Keep what this build stores, for later builds to open. Use the oldest broker that is supported
fixtures name:
    FIXTURE={{quote(name)}} tests/run --test e2e -- --ignored write_fixture
    cp -r proto tests/compatibility/{{quote(name)}}/

# Build the wheel, an archive of the binary and the npm package into dist/, and try the wheel. NATS_SERVER names the broker that goes in
dist profile="release":
    packaging/build {{quote(profile)}}
    packaging/try-wheel "$(ls -t dist/quorate-*.whl | head -1)"

# Install from packages and from a git URL, and try both outside the checkout
package:
    tests/package install

# Compare search with SQLite's FTS5: `quality` or `speed`
bench-knowledge measure data="../shared/retrieval" *arguments: release
    python3 -m venv target/knowledge-venv
    target/knowledge-venv/bin/pip install --quiet --disable-pip-version-check 'onnxruntime==1.*' 'tokenizers==1.*' 'huggingface_hub==2.*'
    target/knowledge-venv/bin/python3 bench/knowledge.py target/release/quorate {{quote(measure)}} {{quote(data)}} {{arguments}}
