//! One suite for both forms of every port.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use quorate_bus::{
    BarrierState, Bus, Clock, Embedded, EmbeddedOptions, Nats, NatsOptions, Redis, RedisOptions, Since, Stored,
};
use quorate_wire::{MESSAGE_ID, Message};

use crate::support::{Server, free_port, soon, until};

const LEASE: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3600);

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let broker = Embedded::open(EmbeddedOptions { lease: LEASE, ..Default::default() }).unwrap();
                soon("the case", super::$case(Bus::in_one_process(Default::default(), Arc::new(broker), Clock::System))).await
            }

            #[tokio::test]
            async fn on_servers() {
                let (bus, _servers) = servers().await;
                soon("the case", super::$case(bus)).await
            }
        }
    )*};
}

on_both!(
    one_of_many_creators_wins,
    a_repeated_id_is_dropped,
    reads_follow_filters_and_order,
    removal_takes_only_what_is_named,
    removal_makes_no_reader_skip,
    a_consumer_gives_each_message_to_one_taker,
    an_abandoned_delivery_comes_back,
    each_source_gets_every_message,
    questions_reach_whoever_listens,
    a_barrier_counts_each_branch_once,
    deadlines_are_leased_not_popped,
    places_and_turns_are_limited,
);

async fn servers() -> (Bus, [Server; 2]) {
    quorate_agents::install_tls();
    let (nats, redis) = tokio::join!(Server::nats(free_port(), &[]), Server::redis(free_port(), &[]));
    let broker = Nats::connect(Default::default(), NatsOptions { lease: LEASE, ..NatsOptions::at(&nats.url("nats")) })
        .await
        .unwrap();
    let state = Arc::new(
        Redis::new(&Default::default(), &RedisOptions { url: redis.url("redis"), ..Default::default() }).unwrap(),
    );
    let bus = Bus {
        subjects: Default::default(),
        broker: Arc::new(broker),
        barriers: state.clone(),
        limits: state,
        clock: Clock::System,
    };
    (bus, [nats, redis])
}

fn message(subject: &str, body: impl ToString) -> Message {
    Message::bare(subject.to_owned(), body.to_string())
}

fn bodies(stored: impl IntoIterator<Item = Stored>) -> String {
    stored.into_iter().map(|stored| String::from_utf8(stored.message.body.to_vec()).unwrap()).collect()
}

async fn fill(bus: &Bus) {
    for (subject, body) in [("a.x", 1), ("b.x", 2), ("a.y", 3), ("a.blob.0", 4), ("ab.x", 5)] {
        bus.broker.append(&message(&format!("os.journal.0.{subject}"), body).with_header("Kept", "yes")).await.unwrap();
    }
}

async fn one_of_many_creators_wins(bus: Bus) {
    let messages: Vec<Message> = (0..20).map(|writer| message("os.journal.0.a.x", writer)).collect();
    let won = futures::future::try_join_all(messages.iter().map(|it| bus.broker.create(it))).await.unwrap();
    let winners: Vec<usize> = (0..20).filter(|writer| won[*writer]).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(bodies(bus.broker.scan("os.journal.0.>").await.unwrap()), winners[0].to_string());
}

async fn a_repeated_id_is_dropped(bus: Bus) {
    for (body, id) in [(1, "one"), (2, "one"), (3, "other")] {
        bus.broker.append(&message("os.outcome.failed", body).with_header(MESSAGE_ID, id)).await.unwrap();
    }
    assert_eq!(bodies(bus.broker.scan("os.outcome.*").await.unwrap()), "13");
}

async fn reads_follow_filters_and_order(bus: Bus) {
    let broker = &bus.broker;
    assert!(broker.last("os.journal.0.>").await.unwrap().is_none());
    fill(&bus).await;
    assert_eq!(bodies(broker.last("os.journal.0.a.*").await.unwrap()), "3");
    assert_eq!(bodies(broker.last("os.journal.0.>").await.unwrap()), "5");
    assert_eq!(broker.last("os.journal.0.a.x").await.unwrap().unwrap().message.header("kept"), Some("yes"));
    assert_eq!(bodies(broker.next("os.journal.0.a.*", 2).await.unwrap()), "3");
    assert_eq!(bodies(broker.scan("os.journal.0.a.*").await.unwrap()), "13");
    assert_eq!(
        broker.subjects("os.journal.0.*.x").await.unwrap(),
        ["os.journal.0.a.x", "os.journal.0.ab.x", "os.journal.0.b.x"]
    );
    for (since, expected) in [(Since::Sequence(4), "45"), (Since::TimeMs(1), "12345"), (Since::Now, "")] {
        assert_eq!(bodies(broker.cursor("os.journal.0.>", since).await.unwrap().read().await.unwrap()), expected);
    }
    let mut cursor = broker.cursor("os.journal.0.>", Since::Now).await.unwrap();
    let late = message("os.journal.0.c.x", 6);
    assert_eq!(bodies(tokio::join!(cursor.wait(), broker.append(&late)).0.unwrap()), "6");
}

async fn removal_takes_only_what_is_named(bus: Bus) {
    let broker = &bus.broker;
    let left = async || bodies(bus.broker.scan("os.journal.0.>").await.unwrap());
    fill(&bus).await;
    broker.trim("os.journal.0.>", 1).await.unwrap();
    assert_eq!(left().await, "12345");
    broker.trim("os.journal.0.>", 2).await.unwrap();
    assert_eq!(left().await, "2345");
    for (bound, spared) in [(0, "2345"), (1, "2345"), (3, "2345"), (4, "245")] {
        broker.purge_below("os.journal.0.a.>", Some(bound)).await.unwrap();
        assert_eq!(left().await, spared, "below {bound}");
    }
    broker.purge("os.journal.0.a.>").await.unwrap();
    assert_eq!(left().await, "25");
    let last = broker.last("os.journal.0.>").await.unwrap().unwrap();
    broker.delete(&last).await.unwrap();
    broker.delete(&last).await.unwrap();
    assert_eq!(left().await, "2");
    assert!(broker.create(&message("os.journal.0.a.x", 7)).await.unwrap());
}

async fn removal_makes_no_reader_skip(bus: Bus) {
    let mut cursor = bus.broker.cursor("os.journal.0.>", Since::Sequence(1)).await.unwrap();
    assert!(cursor.read().await.unwrap().is_empty());
    fill(&bus).await;
    bus.broker.purge("os.journal.0.b.>").await.unwrap();
    bus.broker.trim("os.journal.0.>", 2).await.unwrap();
    assert_eq!(bodies(cursor.read().await.unwrap()), "345");
}

async fn a_consumer_gives_each_message_to_one_taker(bus: Bus) {
    for subject in
        ["os.step.ready.q", "os.step.ready.q", "os.step.ready.q", "os.step.ready.other", "os.step.ready.q.first"]
    {
        bus.broker.append(&message(subject, "same")).await.unwrap();
    }
    let one = bus.broker.consumer("os.step.ready.q").await.unwrap();
    let other = bus.broker.consumer("os.step.ready.q").await.unwrap();
    let first = one.take(2).await.unwrap();
    let second = other.take(9).await.unwrap();
    assert_eq!((first.len(), second.len(), one.take(9).await.unwrap().len()), (2, 1, 0));
    assert_ne!(first[0].position, first[1].position);
    first[0].acker.release(Duration::ZERO).await;
    first[1].acker.release(HOUR).await;
    second[0].acker.acknowledge().await;
    assert_eq!(other.wait().await.unwrap().position, first[0].position);
    until("the acknowledged message to go", async || !bus.broker.is_queued(&second[0].position).await.unwrap()).await;
    assert!(bus.broker.next("os.step.ready.q", 3).await.unwrap().is_none());
    assert!(bus.broker.is_queued(&first[1].position).await.unwrap());
}

/// Only the embedded broker has this, since there the queue and its backlog share one process's memory.
#[tokio::test]
async fn a_congested_queue_holds_back_new_work_until_most_of_it_is_taken() {
    let broker = Embedded::open(Default::default()).unwrap();
    let bus = Bus::in_one_process(Default::default(), Arc::new(broker.clone()), Clock::System);
    let consumer = bus.broker.consumer("os.step.ready.q").await.unwrap();
    let step = message("os.step.ready.q", "");
    for _ in 0..=1024 {
        assert!(broker.uncongested().now_or_never().is_some());
        bus.broker.append(&step).await.unwrap();
    }
    let mut relief = std::pin::pin!(broker.uncongested());
    assert!(futures::poll!(&mut relief).is_pending());
    consumer.take(768).await.unwrap();
    assert!(futures::poll!(&mut relief).is_pending());
    consumer.take(2).await.unwrap();
    assert!(futures::poll!(&mut relief).is_ready());
}

async fn an_abandoned_delivery_comes_back(bus: Bus) {
    let consumer = bus.broker.consumer("os.step.timer").await.unwrap();
    for body in ["touched", "delayed", "abandoned"] {
        bus.broker.append(&message("os.step.timer", body)).await.unwrap();
    }
    let taken = consumer.take(3).await.unwrap();
    taken[1].acker.release(HOUR).await;
    let heartbeats = async {
        loop {
            taken[0].acker.touch().await;
            tokio::time::sleep(LEASE / 20).await;
        }
    };
    let twice = async { [consumer.wait().await.unwrap().position, consumer.wait().await.unwrap().position] };
    tokio::select! {
        positions = twice => assert_eq!(positions, [&*taken[2].position; 2]),
        () = heartbeats => {}
    }
}

async fn each_source_gets_every_message(bus: Bus) {
    bus.broker.broadcast(&message("shop.order", "too early")).await.unwrap();
    bus.broker.flush().await.unwrap();
    let consumers = [
        bus.broker.source("one", "shop.order").await.unwrap(),
        bus.broker.source("other", "shop.order").await.unwrap(),
    ];
    bus.broker.broadcast(&message("shop.order", "in time")).await.unwrap();
    for consumer in consumers.iter().rev() {
        let delivery = consumer.wait().await.unwrap();
        assert_eq!(delivery.message.body, "in time");
        assert!(!bus.broker.drop_source("one", "shop.order").await.unwrap());
        delivery.acker.acknowledge().await;
    }
    until("the source to be dropped", async || bus.broker.drop_source("one", "shop.order").await.unwrap()).await;
    bus.broker.broadcast(&message("shop.order", "too late")).await.unwrap();
    consumers[1].wait().await.unwrap();
    assert!(bus.broker.source("one", "shop.order").await.unwrap().take(1).await.unwrap().is_empty());
}

async fn questions_reach_whoever_listens(bus: Bus) {
    assert_eq!(bus.broker.ask("os.ledger.question", "anyone?".into()).await.unwrap(), None);
    let mut heard = bus.broker.subscribe("os.ledger.*").await.unwrap();
    let answering = async {
        let question = heard.next().await.unwrap();
        bus.broker.broadcast(&Message::bare(question.reply_to.unwrap(), question.message.body)).await.unwrap();
    };
    assert_eq!(
        tokio::join!(bus.broker.ask("os.ledger.question", "echo".into()), answering).0.unwrap().unwrap(),
        "echo"
    );
}

async fn a_barrier_counts_each_branch_once(bus: Bus) {
    let barriers = &bus.barriers;
    let open =
        |marks: &[(&str, u32)]| BarrierState::Open(marks.iter().map(|(mark, n)| (mark.to_string(), *n)).collect());
    assert_eq!(barriers.arrive("b", 0, "yes", "early".into(), 5).await.unwrap(), BarrierState::Unopened);
    assert_eq!(barriers.open("b", "opening".into(), None).await.unwrap(), open(&[("yes", 1)]));
    assert_eq!(barriers.arrive("b", 0, "no", "again".into(), 5).await.unwrap(), open(&[("yes", 1)]));
    assert_eq!(barriers.arrive("b", 1, "no", "other".into(), 5).await.unwrap(), open(&[("no", 1), ("yes", 1)]));
    assert_eq!(barriers.contents("b").await.unwrap(), (Some("opening".into()), vec!["early".into(), "other".into()]));
    assert_eq!(barriers.count_open().await.unwrap(), 1);
    barriers.close("b").await.unwrap();
    assert_eq!(barriers.count_open().await.unwrap(), 0);
    assert_eq!(barriers.arrive("b", 2, "yes", "late".into(), 5).await.unwrap(), BarrierState::Closed);
    assert_eq!(barriers.open("b", "opening".into(), Some(5)).await.unwrap(), BarrierState::Closed);
    assert_eq!(barriers.contents("b").await.unwrap(), (None, vec![]));
    assert!(barriers.lease_due(99, 99, 9).await.unwrap().is_empty());
    assert_eq!(barriers.epoch().await.unwrap(), barriers.epoch().await.unwrap());
}

async fn deadlines_are_leased_not_popped(bus: Bus) {
    let due = async |now_ms| bus.barriers.lease_due(now_ms, now_ms + 100, 9).await.unwrap();
    bus.barriers.open("timed", "opening".into(), Some(10)).await.unwrap();
    bus.barriers.arrive("unopened", 0, "yes", "early".into(), 20).await.unwrap();
    assert!(due(9).await.is_empty());
    assert_eq!(due(10).await, ["timed"]);
    assert_eq!(due(20).await, ["unopened"]);
    assert_eq!(due(110).await, ["timed"]);
}

async fn places_and_turns_are_limited(bus: Bus) {
    let hold = async |holder, lease| bus.limits.hold("limit", holder, 2, lease).await.unwrap();
    assert_eq!(
        [hold("a", HOUR).await, hold("b", HOUR).await, hold("c", HOUR).await, hold("a", HOUR).await],
        [true, true, false, true]
    );
    bus.limits.let_go("limit", "a").await.unwrap();
    assert!(hold("c", Duration::from_millis(50)).await);
    until("a lease to run out", async || hold("d", HOUR).await).await;
    assert_eq!(bus.limits.take_turn("rate", HOUR).await.unwrap(), None);
    assert!(bus.limits.take_turn("rate", HOUR).await.unwrap().unwrap() > HOUR / 2);
}

#[tokio::test]
async fn a_cursor_whose_wait_is_given_up_deletes_its_consumer() {
    let (bus, _servers) = servers().await;
    let listen = async |call| bus.broker.subscribe(&format!("$JS.API.CONSUMER.{call}.OS_JOURNAL_0.*")).await.unwrap();
    let mut pulls = listen("MSG.NEXT").await;
    let mut deletions = listen("DELETE").await;
    let mut cursor = bus.broker.cursor("os.journal.0.>", Since::Now).await.unwrap();
    // The first pull finds nothing, and the second waits.
    let mut second = pulls.by_ref().skip(1);
    let pull = tokio::select! {
        _ = cursor.wait() => panic!("the journal is empty"),
        pull = soon("the pull", second.next()) => pull.unwrap(),
    };
    let deletion = soon("the deletion", deletions.next()).await.unwrap();
    assert_eq!(deletion.message.subject, pull.message.subject.replace("MSG.NEXT", "DELETE"));
    bus.broker.append(&message("os.journal.0.a.x", 1)).await.unwrap();
    assert_eq!(bodies(cursor.wait().await.unwrap()), "1");
}
