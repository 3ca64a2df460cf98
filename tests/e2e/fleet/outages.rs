//! Outages that must end by themselves: connections that go silent, servers that change places, and clients that hang on.

use futures::StreamExt;
use quorate_wire::Message;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const ALL: &str = "--stubs stubs.json";

async fn deploy_vote(place: &Place) {
    place.write("stubs.json", json!({"*": says(json!({"vote": "approve"}))}));
    place.write("vote.yaml", vote("vote", &["a", "b"], 2)).quorate("deploy --draft vote.yaml").await.exits(0);
}

async fn holds_a_vote(place: &Place) {
    place.quorate("trigger vote --wait").await.exits(0);
}

#[tokio::test]
async fn votes_go_on_when_redis_goes_silent_or_becomes_a_replica_behind_one_address() {
    let (mut fleet, standby) = tokio::join!(Fleet::new(), Server::redis(free_port(), &[]));
    let relay = Relay::to(Some(fleet.redis.port)).await;
    deploy_vote(&fleet).await;
    fleet.add(&[&format!("all {ALL} --redis-url redis://127.0.0.1:{}", relay.port)]).await;
    holds_a_vote(&fleet).await;
    relay.silence();
    holds_a_vote(&fleet).await;
    relay.lead_to(Some(standby.port));
    fleet.ask_redis::<()>(&format!("REPLICAOF 127.0.0.1 {}", standby.port)).await;
    holds_a_vote(&fleet).await;
}

#[tokio::test]
async fn votes_follow_the_master_that_a_sentinel_names() {
    let mut fleet = Fleet::new().await;
    fleet.ask_redis::<()>("CONFIG SET repl-diskless-sync-delay 0").await;
    let replica = Server::redis(free_port(), &["--replicaof", "127.0.0.1", &fleet.redis.port.to_string()]).await;
    replica.process.logs("sync: Finished with success").await;
    let sentinel = Server::sentinel_of(&fleet.redis).await;
    let gone = Relay::to(None).await;
    let sentinels = format!("redis://127.0.0.1:{},{}", gone.port, sentinel.url("redis"));
    deploy_vote(&fleet).await;
    fleet.add(&[&format!("all {ALL} --redis-url redis://Main --redis-sentinels {sentinels}")]).await;
    holds_a_vote(&fleet).await;
    fleet.redis.process.end_with(Signal::KILL).await;
    holds_a_vote(&fleet).await;
}

#[tokio::test]
async fn a_ledger_goes_on_when_its_connections_to_postgresql_and_nats_go_silent() {
    let (mut fleet, postgres) = tokio::join!(Fleet::new(), Postgres::start());
    let (database, broker) = tokio::join!(Relay::to(Some(postgres.port())), Relay::to(Some(fleet.nats.port)));
    deploy_vote(&fleet).await;
    let urls =
        format!("--database-url {} --nats-url nats://127.0.0.1:{}", Postgres::url_at(database.port), broker.port);
    let http = fleet.open_api(&format!("{ALL} {urls}")).await;
    holds_a_vote(&fleet).await;
    assert_eq!(fleet.listed("success").await.len(), 1);

    // The ledger's next copying waits for this lock, so it is in the middle of a statement when the connection goes silent.
    sqlx::any::install_default_drivers();
    let pool = sqlx::AnyPool::connect(&postgres.url()).await.unwrap();
    let mut lock = pool.begin().await.unwrap();
    sqlx::query("LOCK TABLE records").execute(&mut *lock).await.unwrap();
    holds_a_vote(&fleet).await;
    let waiting = || sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM pg_locks WHERE NOT granted").fetch_one(&pool);
    until("the ledger to wait", async || waiting().await.unwrap() > 0).await;
    database.lead_to(None);
    database.silence();
    lock.commit().await.unwrap();
    http.reports("the ledger's database").await;

    database.lead_to(Some(postgres.port()));
    broker.silence();
    holds_a_vote(&fleet).await;
    until("the ledger to have them all", async || fleet.listed("success").await.len() == 3).await;
    http.reports("ready").await;
}

#[tokio::test]
async fn a_session_with_an_mcp_server_that_has_gone_silent_is_replaced() {
    let mut fleet = Fleet::new().await;
    let port = free_port();
    let script = repository().join("tests/tools/stock_server.py");
    let server = Process::start(fleet.program("python3").arg(&script).arg(port.to_string()));
    server.logs("Uvicorn running").await;
    let relay = Relay::to(Some(port)).await;
    fleet.write("quorate.toml", format!("[mcp_servers.s]\nurl = 'http://127.0.0.1:{}/mcp'", relay.port));
    let count = json!({"mcp": {"server": "s", "tool": "count"}, "effect": "read", "timeout_ms": 3000});
    let contract = draft("w", pattern("sequential", json!([calls("count")])));
    fleet.deploy(&merged(contract, json!({"tool_dependencies": {"count": count}}))).await;
    fleet.add(&["worker"]).await;
    for _ in 0..2 {
        expect(&fleet.outcome(&fleet.trigger("w", json!({"sku": "abc"})).await).await, json!({"result.left": 3}));
        relay.silence();
    }
}

/// Three brokers, of which the others reach the last only through the relay. None can dial what another advertises.
async fn cluster_around(relay: &Relay, nowhere: &Relay) -> Vec<Server> {
    let ports = [(); 3].map(|()| free_port());
    relay.lead_to(Some(ports[2]));
    let routes =
        [[ports[0], ports[1], relay.port], [ports[0], ports[1], relay.port], [ports[2], nowhere.port, free_port()]];
    let node = async |(port, routes): (u16, [u16; 3])| {
        let routes = routes.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(",");
        let cluster = format!("name: test, listen: \"127.0.0.1:{port}\", advertise: \"127.0.0.1:{}\"", nowhere.port);
        Server::nats_with(&format!("server_name: n{port}\ncluster {{ {cluster}, routes: [{routes}] }}\n")).await
    };
    futures::future::join_all(ports.into_iter().zip(routes).map(node)).await
}

#[tokio::test]
#[ignore = "it needs nats-server 2.14"]
async fn a_service_leaves_a_broker_that_is_cut_off_from_its_cluster() {
    let (relay, nowhere, redis) = tokio::join!(Relay::to(None), Relay::to(None), Server::redis(free_port(), &[]));
    let nodes = cluster_around(&relay, &nowhere).await;
    let mut place = Place::new();
    place.set("QUORATE_NATS_URL", nodes[0].url("nats"));
    place.set("QUORATE_REDIS_URL", redis.url("redis"));
    place.set("QUORATE_REPLICAS", 3);
    let client = async_nats::connect(nodes[2].url("nats")).await.unwrap();
    let has_leader = async || {
        let answer = client.request("$JS.API.INFO", "".into()).await;
        answer.is_ok_and(|answer| !String::from_utf8_lossy(&answer.payload).contains("\"error\":"))
    };
    until("a leader", has_leader).await;
    deploy_vote(&place).await;
    let service = Process::start(&mut place.command(&format!("serve all {ALL} --nats-url {}", nodes[2].url("nats"))));
    service.logs("serving").await;
    holds_a_vote(&place).await;

    relay.lead_to(None);
    relay.silence();
    service.logs("has no quorum").await;
    holds_a_vote(&place).await;
}

#[tokio::test]
async fn clients_that_never_finish_their_headers_do_not_use_up_a_gateway() {
    let fleet = Fleet::new().await;
    let http = Http::on_a_free_port();
    let serve = format!("ulimit -n 400; exec quorate serve {}", http.listening("gateway"));
    let gateway = Process::start(fleet.program("sh").args(["-c", &serve]));
    gateway.logs("serving").await;
    let mut clients = Vec::new();
    for _ in 0..300 {
        let mut client = TcpStream::connect(http.url.trim_start_matches("http://")).await.unwrap();
        client.write_all(b"GET /health HTTP/1.1\r\nHost: x").await.unwrap();
        clients.push(client);
    }
    http.get("/ready").await.is(200);
    soon("the first to be hung up on", clients[0].read_to_end(&mut Vec::new())).await.unwrap();
}

#[tokio::test]
async fn readers_go_on_when_a_stream_has_no_consumer_left() {
    let mut fleet = Fleet::new().await;
    let jetstream = async_nats::jetstream::new(fleet.client.clone());
    let mut config = jetstream.get_stream("OS_OUTCOMES").await.unwrap().cached_info().config.clone();
    assert!(config.max_consumers > 1000);
    config.max_consumers = 1;
    jetstream.delete_stream("OS_OUTCOMES").await.unwrap();
    jetstream.create_stream(config).await.unwrap();
    let _taken = fleet.events("OS_OUTCOMES").await;
    let http = fleet.open_api("").await;
    let readers = futures::future::join_all((0..3).map(|_| http.events("/v1/events?source=workflow"))).await;
    let event = json!({"data": {"source": {"type": "workflow"}, "run_id": "r"}});
    fleet
        .runtime
        .bus
        .broker
        .append(&Message::bare("os.outcome.succeeded".to_owned(), event.to_string()))
        .await
        .unwrap();
    let hears = async |mut reader: Events| {
        reader.next().await.unwrap();
        assert_eq!(reader.next().await.unwrap().2["run_id"], "r");
    };
    futures::stream::iter(readers).for_each(hears).await;
}

#[tokio::test]
async fn a_crowd_of_readers_does_not_ask_for_all_its_consumers_at_once() {
    let fleet = Fleet::new().await;
    let broker = &fleet.runtime.bus.broker;
    broker.append(&Message::bare("os.state.crowd".to_owned(), "1")).await.unwrap();
    let mut made = fleet.client.subscribe("$JS.API.CONSUMER.CREATE.OS_STATE").await.unwrap();
    fleet.client.flush().await.unwrap();
    let scans = futures::future::try_join_all((0..200).map(|_| broker.scan("os.state.crowd"))).await.unwrap();
    assert!(scans.iter().all(|scan| scan.len() == 1));
    made.drain().await.unwrap();
    let count = made.count().await;
    assert!((1..100).contains(&count), "{count}");
}
