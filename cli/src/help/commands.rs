//! Each command's job, the settings that it uses, and its examples.

/// The ids of settings. One that ends in `*` stands for all that begin so.
type Settings = &'static str;

const ALL: Settings = "*";
const DATA: Settings = "data_dir";
const CALLER: Settings = "user";
const MODEL: Settings = "config model*";
const STEPS: Settings = "config model* concurrency allow_code project function* secrets python data_dir log*";
const LOCAL_RUN: Settings = "listen callback_url history_retention";
const DEV: Settings = "nats_url listen keyless database_url mcp_workflows callback_url";
const BROKER: Settings = "config nats_url nats_c* nats_nkey_file nats_key_file nats_tls_first prefix";
const CLIENT: Settings = "config url api_key user nats_url nats_c* nats_nkey_file nats_key_file nats_tls_first prefix";
const DATABASE: Settings = "database_url data_dir";
const NEW_STREAMS: Settings = "replicas journal_streams";

pub(super) struct Entry {
    pub name: &'static str,
    settings: &'static [Settings],
    /// Each without the program's name.
    pub examples: &'static [&'static str],
}

impl Entry {
    pub fn uses(&self, setting: &str) -> bool {
        let mut patterns = self.settings.iter().flat_map(|ids| ids.split(' '));
        patterns.any(|pattern| pattern.strip_suffix('*').map_or(pattern == setting, |start| setting.starts_with(start)))
    }
}

const fn entry(name: &'static str, settings: &'static [Settings], examples: &'static [&'static str]) -> Entry {
    Entry { name, settings, examples }
}

pub(super) const GROUPS: &[(&str, &[Entry])] = &[
    (
        "Write a workflow",
        &[
            entry("init", &[], &["init review --template consensus"]),
            entry("validate", &[], &["validate .", "validate triage.yaml --strict"]),
            entry("graph", &[], &["graph triage.yaml > triage.mmd"]),
            entry(
                "run",
                &[STEPS, CALLER, LOCAL_RUN],
                &[
                    "run . --input input.json --stubs stubs.yaml",
                    "run triage.yaml --input tickets.csv --export teams.xlsx",
                ],
            ),
            entry("dev", &[STEPS, DEV], &["dev . --stubs stubs.yaml", "dev . --functions steps.py"]),
            entry(
                "knowledge",
                &[MODEL, CLIENT, DATA],
                &[
                    "knowledge add handbook docs/",
                    "knowledge search handbook refunds",
                    "knowledge list",
                    "knowledge remove handbook",
                ],
            ),
            entry("schema", &[], &["schema > contract.schema.json"]),
            entry("completions", &[], &["completions bash > quorate.bash"]),
        ],
    ),
    (
        "Check and improve it",
        &[
            entry("test", &[STEPS], &["test .", "test triage.yaml --list"]),
            entry(
                "eval",
                &[STEPS, CLIENT],
                &["eval triage.yaml --min-pass 0.8", "eval triage.yaml --against old.yaml --report report.html"],
            ),
            entry("simulate", &[MODEL], &["simulate triage.yaml"]),
            entry("tune", &[STEPS], &["tune triage.yaml --variants variants.yaml > better.diff"]),
            entry("promote", &[CLIENT], &["promote 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10 > fixed.yaml"]),
            entry("scores", &[CLIENT], &["scores triage --since 7d"]),
        ],
    ),
    (
        "Release it",
        &[
            entry(
                "deploy",
                &[CLIENT],
                &["deploy triage.yaml", "deploy triage.yaml --canary 20 --withdraw-on failures"],
            ),
            entry("workflows", &[CLIENT], &["workflows"]),
            entry("canary", &[CLIENT], &["canary show triage", "canary promote triage"]),
            entry("rollback", &[CLIENT], &["rollback triage", "rollback triage --to 1.2.0"]),
            entry("pause", &[CLIENT], &["pause triage"]),
            entry("resume", &[CLIENT], &["resume triage", "resume --all"]),
        ],
    ),
    (
        "Start and follow runs",
        &[
            entry("trigger", &[CLIENT], &["trigger triage --input input.json --wait"]),
            entry("chat", &[BROKER, CALLER], &["chat support"]),
            entry("watch", &[CLIENT], &["watch --workflow triage"]),
            entry(
                "runs",
                &[CLIENT],
                &[
                    "runs list --workflow triage --status failure",
                    "runs show 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                    "runs stream 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                    "runs cancel 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                    "runs rerun 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10 --from reply",
                    "runs export --as-cases --workflow triage > triage.cases.jsonl",
                ],
            ),
            entry(
                "dlq",
                &[CLIENT],
                &[
                    "dlq list",
                    "dlq show 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                    "dlq replay 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                    "dlq drop 6f1c2a9e-0b7d-4c55-9a31-2e8d7b4f6a10",
                ],
            ),
        ],
    ),
    (
        "Answer what waits for a person",
        &[
            entry(
                "approvals",
                &[CLIENT],
                &["approvals list", "approvals approve ID --as finance", "approvals reject ID --reason duplicate"],
            ),
            entry("questions", &[CLIENT], &["questions list", "questions answer ID Tuesday", "questions decline ID"]),
            entry("effects", &[CLIENT], &["effects list", "effects resolve ID --done --output reply.json"]),
        ],
    ),
    (
        "Watch cost, access and data",
        &[
            entry("usage", &[CLIENT], &["usage --by tenant --since 7d"]),
            entry(
                "caps",
                &[CLIENT],
                &["caps", "caps set 50 --tenant acme --per day", "caps unset --tenant acme --per day"],
            ),
            entry("keys", &[CLIENT], &["keys create shop --scope trigger", "keys list", "keys revoke KEY_ID"]),
            entry("actions", &[CLIENT], &["actions --since 7d"]),
            entry("erase", &[CLIENT], &["erase --label subject=c1", "erase --label subject=c1 --yes"]),
            entry("memory", &[CLIENT], &["memory forget c1"]),
        ],
    ),
    (
        "Operate a fleet",
        &[
            entry("serve", &[ALL], &["serve all --listen 127.0.0.1:8080", "serve worker --functions steps.py"]),
            entry("doctor", &[ALL], &["doctor"]),
            entry(
                "settings",
                &[CLIENT],
                &["settings", "settings set history_retention 90d", "settings unset history_retention"],
            ),
            entry("backup", &[BROKER, DATABASE], &["backup backups/monday"]),
            entry("restore", &[BROKER, DATABASE, NEW_STREAMS], &["restore backups/monday"]),
            entry("ledger", &[BROKER, DATABASE], &["ledger move --from sqlite:old.db"]),
            entry("streams", &[BROKER, NEW_STREAMS], &["streams rebuild"]),
        ],
    ),
];
