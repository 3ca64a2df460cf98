//! A real broker, a real Redis, and services as processes of their own.

use std::sync::Arc;

use async_nats::jetstream::{self, consumer::pull};
use futures::StreamExt;
use quorate_bus::{Bus, Clock, Nats, NatsOptions};
use quorate_runtime::Runtime;
use serde_json::Value;

use super::{Place, Process, Provider, Server, free_port, soon, until};

pub struct Fleet {
    pub place: Place,
    pub provider: Provider,
    pub nats: Server,
    pub redis: Server,
    /// A plain client, as a user would have.
    pub client: async_nats::Client,
    /// For looking at what is stored.
    pub runtime: Runtime,
    services: Vec<Process>,
}

impl std::ops::Deref for Fleet {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

impl Fleet {
    /// Servers, and no service yet.
    pub async fn new() -> Self {
        Self::on(Server::nats(free_port(), &[]).await).await
    }

    pub async fn on(nats: Server) -> Self {
        quorate_agents::install_tls();
        let redis = Server::redis(free_port(), &[]).await;
        let mut place = Place::new();
        place.set("QUORATE_NATS_URL", nats.url("nats"));
        place.set("QUORATE_REDIS_URL", redis.url("redis"));
        place.set("QUORATE_KEYLESS", true);
        let broker = Nats::connect(Default::default(), NatsOptions::at(&nats.url("nats"))).await.unwrap();
        Self {
            provider: Provider::serve(&mut place).await,
            client: async_nats::connect(nats.url("nats")).await.unwrap(),
            runtime: Runtime::new(
                Bus::in_one_process(broker.subjects().clone(), Arc::new(broker), Clock::System),
                Default::default(),
            ),
            services: Vec::new(),
            place,
            nats,
            redis,
        }
    }

    pub async fn with(services: &[&str]) -> Self {
        let mut fleet = Self::new().await;
        fleet.add(services).await;
        fleet
    }

    /// For tests in which a process dies, so that they need not wait out the usual lease.
    pub fn shorten_lease(&mut self) {
        self.place.set("QUORATE_LEASE", "3s");
    }

    pub async fn add(&mut self, services: &[&str]) {
        for service in services {
            self.services.push(self.serve(service).await);
        }
    }

    pub async fn stop_services(&mut self) {
        for mut service in self.services.drain(..) {
            service.end_with(rustix::process::Signal::TERM).await;
        }
    }

    /// Unless the test sets `secrets` itself, they are the variables that it has set, but for settings and models' keys.
    fn secrets(&self) -> String {
        if let Some((_, listed)) = self.variables.iter().rfind(|(name, _)| name == "QUORATE_SECRETS") {
            return listed.clone();
        }
        let mut names: Vec<&str> = self.variables.iter().map(|(name, _)| name.as_str()).collect();
        names.retain(|name| !name.starts_with("QUORATE_") && !name.ends_with("_API_KEY"));
        names.join(",")
    }

    pub async fn serve(&self, arguments: &str) -> Process {
        let mut command = self.command(&format!("serve {arguments}"));
        let process = Process::start(command.env("QUORATE_SECRETS", self.secrets()));
        process.logs("serving").await;
        process
    }

    pub fn logs(&self) -> String {
        self.services.iter().map(Process::log).collect()
    }

    pub async fn deploy(&self, contract: &Value) {
        let file = format!("{}.yaml", contract["workflow_id"].as_str().unwrap());
        self.write(&file, contract).quorate(&format!("deploy --draft {file}")).await.exits(0);
    }

    /// Returns the run's id.
    pub async fn trigger(&self, workflow_id: &str, input: Value) -> String {
        let ran = self.write("input.json", input).quorate(&format!("trigger {workflow_id} --input input.json")).await;
        ran.exits(0).out.trim().to_owned()
    }

    pub async fn outcome(&self, run: &str) -> Value {
        soon("an outcome", self.runtime.journal.wait_for(&quorate_wire::RunId::parse(run).unwrap()))
            .await
            .unwrap()
            .envelope()
    }

    pub async fn show(&self, run: &str) -> Value {
        self.quorate(&format!("runs show {run} --json")).await.exits(0).value()
    }

    pub async fn publish(&self, subject: &str, headers: &[(&str, &str)], body: impl ToString) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let jetstream = jetstream::new(self.client.clone());
        jetstream
            .publish_with_headers(subject.to_owned(), headers, body.to_string().into())
            .await
            .unwrap()
            .await
            .unwrap();
    }

    /// Reads a stream from its start.
    pub async fn events(&self, stream: &str) -> Events {
        let stream = jetstream::new(self.client.clone()).get_stream(stream).await.unwrap();
        let consumer = stream
            .create_consumer(pull::Config { ack_policy: jetstream::consumer::AckPolicy::None, ..Default::default() });
        Events(consumer.await.unwrap().messages().await.unwrap())
    }

    pub async fn stream(&self, name: &str) -> jetstream::stream::State {
        jetstream::new(self.client.clone()).get_stream(name).await.unwrap().cached_info().state.clone()
    }

    /// Over all the journal's streams.
    pub async fn journal_total(&self, measure: fn(&jetstream::stream::State) -> u64) -> u64 {
        let mut total = 0;
        for partition in self.runtime.bus.subjects.partitions() {
            total += measure(&self.stream(&format!("OS_JOURNAL_{}", partition.index)).await);
        }
        total
    }

    pub async fn journal_subjects(&self) -> Vec<String> {
        let bus = &self.runtime.bus;
        let mut all = Vec::new();
        for partition in bus.subjects.partitions() {
            all.extend(bus.broker.subjects(&bus.subjects.partition(partition)).await.unwrap());
        }
        all
    }

    pub fn journal_subject(&self, run: &str, key: &str) -> String {
        self.runtime.bus.subjects.journal(&quorate_wire::RunId::parse(run).unwrap(), key)
    }

    /// Returns when no service has anything left to do.
    pub async fn idle(&self) {
        let is_idle = async || {
            let mut seen = Vec::new();
            for name in ["OS_TRIGGERS", "OS_FIRST_STEPS", "OS_STEPS", "OS_BARRIERS"].repeat(2) {
                let state = self.stream(name).await;
                seen.push((state.messages, state.last_sequence));
            }
            seen.iter().all(|(messages, _)| *messages == 0) && seen[..4] == seen[4..]
        };
        until("the queues to be empty", is_idle).await
    }

    /// The `data` of every workflow outcome that is stored now.
    pub async fn workflow_outcomes(&self) -> Vec<Value> {
        let stored = self.runtime.bus.broker.scan("os.outcome.*").await.unwrap();
        let all =
            stored.iter().map(|stored| serde_json::from_slice::<Value>(&stored.message.body).unwrap()["data"].take());
        all.filter(|data| data["source"]["type"] == "workflow").collect()
    }

    /// Waits until exactly one of the `approvals`, `questions` or `effects` is open.
    pub async fn the_one(&self, kind: &str) -> Value {
        let mut open = Vec::new();
        until(kind, async || {
            open = self.quorate(&format!("{kind} list --json")).await.exits(0).values();
            open.len() == 1
        })
        .await;
        open.remove(0)
    }

    pub async fn letters(&self) -> Vec<Value> {
        self.quorate("dlq list --json").await.exits(0).values()
    }

    /// The ids of the runs that a ledger lists with this status.
    pub async fn listed(&self, status: &str) -> Vec<String> {
        let runs = self.quorate(&format!("runs list --json --limit 999 --status {status}")).await.values();
        runs.iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
    }

    /// Changes the settings of a stream, as an operator can.
    pub async fn edit_stream(&self, name: &str, change: Value) {
        let call = async |subject, body: String| -> Value {
            serde_json::from_slice(&self.client.request(subject, body.into()).await.unwrap().payload).unwrap()
        };
        let config = call(format!("$JS.API.STREAM.INFO.{name}"), String::new()).await["config"].take();
        let answer = call(format!("$JS.API.STREAM.UPDATE.{name}"), super::merged(config, change).to_string()).await;
        assert_eq!(answer["error"], Value::Null);
    }

    pub async fn ask_redis<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let mut connection =
            redis::Client::open(self.redis.url("redis")).unwrap().get_multiplexed_async_connection().await.unwrap();
        let words: Vec<&str> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.unwrap()
    }
}

pub struct Events(pull::Stream);

impl Events {
    pub async fn next(&mut self) -> Value {
        serde_json::from_slice(&soon("an event", self.0.next()).await.unwrap().unwrap().payload).unwrap()
    }

    pub async fn next_of_workflow(&mut self) -> Value {
        loop {
            match self.next().await {
                event if event["data"]["source"]["type"] == "workflow" => return event,
                _ => {}
            }
        }
    }
}
