//! Starting up, health, credentials, tenants and `dev`.

use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn get(port: u16, path: &str) -> String {
    let Ok(mut connection) = tokio::net::TcpStream::connect(("127.0.0.1", port)).await else { return String::new() };
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).await.unwrap();
    answer
}

fn stubbed_vote(place: &Place) {
    place
        .write("vote.yaml", vote("vote", &["a", "b"], 2))
        .write("stubs.json", json!({"*": says(json!({"vote": "approve"}))}));
}

#[tokio::test]
async fn a_service_starts_before_its_servers_and_says_when_it_is_ready() {
    let mut place = Place::new();
    let [nats, redis, listen] = [(); 3].map(|()| free_port());
    place.set("QUORATE_NATS_URL", format!("nats://127.0.0.1:{nats}"));
    place.set("QUORATE_REDIS_URL", format!("redis://127.0.0.1:{redis}"));
    stubbed_vote(&place);
    let _service =
        Process::start(&mut place.command(&format!("serve all --stubs stubs.json --listen 127.0.0.1:{listen}")));
    until("health", async || get(listen, "/health").await.contains("200 OK")).await;
    assert!(get(listen, "/ready").await.contains("503"));
    place.quorate("deploy --draft vote.yaml").await.exits(1).says("QUORATE_NATS_URL");
    let _nats = Server::nats(nats, &[]).await;
    until("Redis to be missed", async || get(listen, "/ready").await.contains("Redis cannot be reached")).await;
    let _redis = Server::redis(redis, &[]).await;
    until("readiness", async || get(listen, "/ready").await.contains("200 OK")).await;
    place.quorate("deploy --draft vote.yaml").await.exits(0);
    place.quorate("trigger vote --wait").await.exits(0);
}

#[tokio::test]
async fn both_servers_take_mutual_tls_and_passwords_and_no_log_shows_them() {
    let mut place = Place::new();
    let [nats, redis] = [(); 2].map(|()| free_port());
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for own in [
        "-subj /CN=ca -keyout ca.key -out ca.pem".to_owned(),
        format!("-subj /CN=peer -keyout peer.key -out peer.pem {leaf}"),
    ] {
        Ran::of(place.program("openssl").args(format!("req -x509 {key} {own}").split(' '))).await.exits(0);
    }
    let [ca, cert, key] = ["ca.pem", "peer.pem", "peer.key"].map(|name| place.path(name).display().to_string());
    let _nats = Server::nats(
        nats,
        &["--user", "q", "--pass", "s3cret/x", "--tlsverify", "--tlscacert", &ca, "--tlscert", &cert, "--tlskey", &key],
    )
    .await;
    let tls =
        ["--tls-port", &redis.to_string(), "--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let _redis = Server::redis(0, &[&tls[..], &["--requirepass", "s3cret/x"]].concat()).await;
    let files = ["nats", "redis"]
        .map(|it| format!("{it}_ca_file = {ca:?}\n{it}_cert_file = {cert:?}\n{it}_key_file = {key:?}\n"));
    place.write("quorate.toml", files.concat());
    place.set("QUORATE_NATS_URL", format!("tls://q:s3cret%2Fx@127.0.0.1:{nats}"));
    place.set("QUORATE_REDIS_URL", format!("rediss://:s3cret%2Fx@127.0.0.1:{redis}"));
    stubbed_vote(&place);
    let service = Process::start(&mut place.command("serve all --stubs stubs.json --log debug"));
    place.quorate("deploy --draft vote.yaml").await.exits(0);
    place
        .write("input.json", json!({"note": "s3cret"}))
        .quorate("trigger vote --input input.json --wait")
        .await
        .exits(0);
    let refused = place.quorate(&format!("serve gateway --nats-url tls://q:s3cret-not@127.0.0.1:{nats}")).await;
    refused.exits(1).says("authorization");
    assert!(![service.log(), refused.err, place.quorate("--help").await.out].concat().contains("s3cret"));
}

#[tokio::test]
async fn tenants_of_one_broker_do_not_meet() {
    let mut fleet = Fleet::new().await;
    stubbed_vote(&fleet);
    fleet.add(&["all --prefix acme --stubs stubs.json"]).await;
    fleet.quorate("deploy --draft vote.yaml --prefix acme").await.exits(0);
    fleet.quorate("trigger vote").await.exits(2).says("UNKNOWN_WORKFLOW");
    fleet.publish("acme.trigger.vote", &[], "{}").await;
    expect(&fleet.events("ACME_OUTCOMES").await.next_of_workflow().await, json!({"type": "acme.outcome.succeeded"}));
    assert_eq!(fleet.stream("OS_OUTCOMES").await.messages, 0);
}

#[tokio::test]
async fn dev_needs_no_redis_redeploys_on_save_and_keeps_its_data() {
    let mut place = Place::new();
    place.set("QUORATE_NATS_URL", format!("nats://127.0.0.1:{}", free_port()));
    place.set("QUORATE_NATS_SERVER", Server::nats_program());
    place.set("QUORATE_LISTEN", format!("127.0.0.1:{}", free_port()));
    stubbed_vote(&place);
    let mut dev = Process::start(&mut place.command("dev . --stubs stubs.json"));
    dev.logs("vote 1.0.0: deployed").await;
    let first = place.quorate("trigger vote --wait --json").await.exits(0).value();
    place.write("vote.yaml", merged(vote("vote", &["a", "b"], 2), json!({"verison": "1.1.0"})));
    dev.logs("did you mean `version`").await;
    place.write("vote.yaml", merged(vote("vote", &["a", "b", "c"], 3), json!({"version": "1.1.0"})));
    dev.logs("vote 1.1.0: deployed").await;
    expect(
        &place.quorate("trigger vote --wait --json").await.value(),
        json!({"execution_context.quorum_achieved": "3-of-3"}),
    );
    place.quorate("dev").await.exits(1).says("choose another");
    assert_eq!(dev.end_with(Signal::INT).await, Some(0));

    let mut dev = Process::start(&mut place.command("dev ."));
    dev.logs("vote 1.1.0: unchanged").await;
    assert_eq!(place.quorate("runs list --json").await.values()[1]["run_id"], first["run_id"]);
    assert_eq!(dev.end_with(Signal::TERM).await, Some(0));
}
