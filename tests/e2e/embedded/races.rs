//! Orders of events that would break a promise, played step by step against the real services. Time is virtual.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_agents::{Estimate, Saying, Sent, StandIn, Stubs};
use quorate_bus::{BarrierState, Bus, Clock, Delivery, Embedded, EmbeddedOptions, EmbeddedState};
use quorate_flow::{Attempt, Next, after_verdict, judge, verdict_key};
use quorate_formats::{Source, Strictness, read_contract};
use quorate_plan::{Agent, Plan, Tool};
use quorate_runtime::{Error, Origin, Runtime, Sending};
use quorate_wire::{Data, Ending, Instance, KeptStep, Key, RunId, Start, Stop, Token, WorkBody};
use quorate_worker::MakeStandIn;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::*;

struct Stage {
    runtime: Runtime,
    barriers: Arc<EmbeddedState>,
    plan: Plan,
    run: RunId,
}

impl Stage {
    /// Admits one run. No service is running yet.
    async fn new(contract: Value) -> Self {
        let clock = Clock::Virtual(tokio::time::Instant::now());
        let broker = Embedded::open(EmbeddedOptions { clock, ..Default::default() }).unwrap();
        let barriers = Arc::new(EmbeddedState::default());
        let bus =
            Bus { barriers: barriers.clone(), ..Bus::in_one_process(Default::default(), Arc::new(broker), clock) };
        let plan = read_contract(&Source::new("w", contract.to_string()), Strictness::Draft).plan.unwrap();
        let stage =
            Self { runtime: Runtime::new(bus, Default::default()), barriers, plan, run: RunId::derive("test", "", "") };
        stage.runtime.registry.deploy(&stage.plan, false, &[], None).await.unwrap().unwrap();
        assert!(stage.admit().await);
        stage
    }

    async fn admit(&self) -> bool {
        let deployed = self.runtime.registry.resolve("w", None).await.unwrap().unwrap();
        self.runtime
            .dispatcher
            .admit(&deployed, self.run.clone(), Data::new(json!({})), Origin::default())
            .await
            .unwrap()
            .unwrap()
            .is_new
    }

    fn start_worker(&self, stubs: Value) {
        self.start_worker_with(Stubs::read(stubs).unwrap(), None);
    }

    fn start_worker_with(&self, stubs: Stubs, stand_in: Option<Box<MakeStandIn>>) {
        let options = quorate_worker::Options {
            host: None,
            concurrency: 64,
            queues: Default::default(),
            models: Default::default(),
            stubs,
            tools: Default::default(),
            callback_url: None,
            drain: Duration::ZERO,
            holds_outages: true,
            stand_in,
            batch_provider: Box::new(quorate_agents::RealProvider),
        };
        tokio::spawn(quorate_worker::serve(self.runtime.clone(), options, CancellationToken::new()));
    }

    fn start_coordinator(&self) {
        tokio::spawn(quorate_coordinator::serve(self.runtime.clone(), CancellationToken::new()));
    }

    /// Plays a worker that takes a first step.
    async fn take(&self) -> (Delivery, Token) {
        let delivery = self.runtime.bus.broker.consumer("os.step.ready.w.first").await.unwrap().wait().await.unwrap();
        let Ok(WorkBody::Ready(ready)) = self.runtime.messages.receive(&delivery.message).await else {
            panic!("no step")
        };
        (delivery, ready.token)
    }

    async fn take_for_good(&self) -> Token {
        let (delivery, token) = self.take().await;
        delivery.acker.acknowledge().await;
        token
    }

    async fn count(&self, filter: &str) -> usize {
        self.runtime.bus.broker.scan(filter).await.unwrap().len()
    }

    async fn claims(&self) -> usize {
        self.runtime
            .bus
            .broker
            .subjects("os.journal.0.>")
            .await
            .unwrap()
            .iter()
            .filter(|it| it.contains(".start:"))
            .count()
    }

    async fn outcome(&self) -> Value {
        soon("the outcome", self.runtime.journal.wait_for(&self.run)).await.unwrap().envelope()
    }
}

/// Virtual time moves only when every task is waiting, so by then all that can happen has.
async fn let_pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn success(output: Value) -> Attempt {
    Ending::success(Data::new(output)).into()
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_wakes_after_its_run_was_removed_does_nothing() {
    let stage = Stage::new(chain("w", &["a", "b"])).await;
    let runtime = &stage.runtime;
    let stale = stage.take_for_good().await;
    let admission = runtime.journal.history(&stage.run).await.unwrap().unwrap().admission;
    let_pass(61).await;
    runtime.archive.close(&stage.run, admission.input_digest).await.unwrap();
    runtime.bus.broker.purge("os.journal.0.>").await.unwrap();

    assert!(matches!(
        runtime.dispatcher.end_attempt(&stage.plan, stale.clone(), success(json!(1))).await,
        Err(Error::Retired)
    ));
    runtime.bus.broker.purge("os.journal.0.>").await.unwrap();
    runtime.messages.enqueue(&stage.plan, stale, Sending::Repair).await.unwrap();
    stage.start_worker(json!({"*": says(json!(1))}));
    assert!(!stage.admit().await);
    let_pass(60).await;
    assert_eq!((stage.count("os.outcome.*").await, stage.count("os.step.ready.w").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn of_two_writers_of_equal_records_only_one_is_told_that_it_won() {
    let stage = Stage::new(chain("w", &["a"])).await;
    let write = || stage.runtime.journal.create(&stage.run, &Key::Stop, Stop::default());
    let (one, other) = tokio::join!(write(), write());
    assert_ne!(one.unwrap().won, other.unwrap().won);
    assert_eq!(
        stage.runtime.bus.broker.last("os.journal.0.>").await.unwrap().unwrap().message.header("Nats-Msg-Id"),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_success_of_one_attempt_cannot_both_count() {
    let failure = || Attempt::failed(quorate_wire::Error::transient(quorate_wire::Code::ToolFailed, ""));
    for (attempts, result) in
        [([success(json!("first")), failure()], "first"), ([failure(), success(json!("lost"))], "retried")]
    {
        let stage = Stage::new(chain("w", &["a"])).await;
        let token = stage.take_for_good().await;
        for attempt in attempts {
            stage.runtime.dispatcher.end_attempt(&stage.plan, token.clone(), attempt).await.unwrap();
        }
        stage.start_worker(json!({"a": says(json!("retried"))}));
        let_pass(60).await;
        expect(&stage.outcome().await, json!({"result": result}));
        assert_eq!((stage.claims().await, stage.count("os.outcome.*").await), (usize::from(result == "retried"), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_cancelled_in_its_queue_is_never_executed() {
    let stage = Stage::new(chain("w", &["a", "b"])).await;
    assert!(stage.runtime.halts.cancel(&stage.run, "no").await.unwrap());
    stage.start_worker(json!({"*": says(json!(1))}));
    let_pass(60).await;
    expect(&stage.outcome().await, json!({"status": "cancelled"}));
    assert_eq!((stage.count("os.outcome.succeeded").await, stage.count("os.step.ready.w.first").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn votes_that_were_committed_in_time_count_at_the_deadline_though_their_arrivals_are_lost() {
    let mut contract = vote("w", &["a", "b", "c"], 2);
    contract["execution_pattern"]["timeout_ms"] = 5000.into();
    let stage = Stage::new(contract).await;
    for _ in 0..2 {
        let token = stage.take_for_good().await;
        let verdict = judge(&stage.plan, &token, success(json!({"vote": "approve"})), stage.runtime.now_ms()).unwrap();
        stage.runtime.journal.commit(&token.run, &verdict_key(&stage.plan, &token).unwrap(), verdict).await.unwrap();
    }
    stage.start_coordinator();
    expect(
        &stage.outcome().await,
        json!({"status": "success", "result.votes": {"a": "approve", "b": "approve", "c": null}}),
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_arrival_neither_reopens_nor_redecides_a_barrier() {
    let stage = Stage::new(vote("w", &["a", "b", "c"], 2)).await;
    let tokens = [stage.take_for_good().await, stage.take_for_good().await, stage.take_for_good().await];
    let cast = async |voter: usize, vote| {
        stage
            .runtime
            .dispatcher
            .end_attempt(&stage.plan, tokens[voter].clone(), success(json!({"vote": vote})))
            .await
            .unwrap()
    };
    stage.start_coordinator();
    cast(0, "approve").await;
    let_pass(1).await;
    stage.barriers.flush();
    cast(1, "approve").await;
    let decided = stage.outcome().await;
    expect(&decided, json!({"result.decision": "approve"}));

    stage.barriers.flush();
    cast(2, "reject").await;
    let_pass(5).await;
    assert_eq!(
        stage.runtime.bus.barriers.state(&format!("{}:vote-of-a", stage.run)).await.unwrap(),
        BarrierState::Closed
    );
    assert_eq!((stage.outcome().await, stage.count("os.outcome.succeeded").await), (decided, 3));
}

#[tokio::test(start_paused = true)]
async fn a_barrier_whose_opening_comes_long_after_its_arrivals_still_decides() {
    let steps = json!([agent("a"), agent_with("z", json!({"depends_on": ["a"]}))]);
    let stage = Stage::new(draft("w", pattern("graph", steps))).await;
    let broker = &stage.runtime.bus.broker;
    for sent in broker.consumer("os.barrier.opened").await.unwrap().take(9).await.unwrap() {
        sent.acker.acknowledge().await;
    }
    let openings = broker.scan("os.journal.0.>").await.unwrap();
    broker.delete(openings.iter().rfind(|it| it.message.subject.contains(".opening:")).unwrap()).await.unwrap();
    stage.start_coordinator();
    stage.start_worker(json!({"*": says(json!(1))}));
    let_pass(2).await;
    assert_eq!(stage.count("os.outcome.*").await, 1);

    stage.runtime.dispatcher.resume(&stage.runtime.journal.history(&stage.run).await.unwrap().unwrap()).await.unwrap();
    expect(&stage.outcome().await, json!({"status": "success"}));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_that_was_cut_short_halts_every_branch_when_it_is_repeated() {
    let stage = Stage::new(vote("w", &["a", "b", "c"], 2)).await;
    let runtime = &stage.runtime;
    let history = stage.runtime.journal.history(&stage.run).await.unwrap().unwrap();
    let barrier = history.frontier(&stage.plan).unwrap().barriers.remove(0);
    let fork = quorate_flow::fork_at(&stage.plan, &barrier.opening.token).unwrap().0;
    let decision = quorate_flow::halted_decision(fork, &barrier.opening, Attempt::cancelled("first").ending, 0);
    runtime.journal.commit(&history.admission.run, &Key::Decision(barrier.instance), decision).await.unwrap();

    assert!(runtime.halts.cancel(&stage.run, "again").await.unwrap());
    stage.start_worker(json!({"*": says(json!({"vote": "approve"}))}));
    let_pass(30).await;
    assert_eq!(stage.count("os.outcome.succeeded").await, 0);
    expect(&stage.outcome().await, json!({"status": "cancelled"}));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_dropped_a_resume_takes_over_and_a_repair_gets_past_the_broker() {
    let stage = Stage::new(chain("w", &["a"])).await;
    let token = stage.take_for_good().await;
    stage.start_worker(json!({"a": never()}));
    for (sending, claims) in [(Sending::Usual, 0), (Sending::Repair, 1), (Sending::Repair, 1), (Sending::Resume, 2)] {
        stage.runtime.messages.enqueue(&stage.plan, token.clone(), sending).await.unwrap();
        let_pass(30).await;
        assert_eq!(stage.claims().await, claims, "{sending:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_takes_over_a_bounded_number_of_times() {
    for (lost, wanted) in [(9, json!({"result": 1})), (10, json!({"errors.0.code": "WORKER_LOST"}))] {
        let stage = Stage::new(chain("w", &["a"])).await;
        let (delivery, token) = stage.take().await;
        let claim = Start { message: delivery.position, held_until_ms: u64::MAX, lost, ..Start::default() };
        stage
            .runtime
            .journal
            .commit(&token.run, &Key::Start { step: Instance::new("a", &[]), attempt: 1, claim: 0 }, claim)
            .await
            .unwrap();
        stage.start_worker(json!({"a": says(json!(1))}));
        expect(&stage.outcome().await, wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn branches_carry_only_what_they_read_and_a_wide_decision_fits_its_messages() {
    let tasks: Vec<Value> =
        (0..100).map(|n| merged(agent("task"), json!({"step_id": format!("t{n}"), "with": "1"}))).collect();
    let reads_all: Vec<String> = (0..100).map(|n| format!("t{n}")).chain(["before".to_owned()]).collect();
    let steps = json!([agent("before"), {"execution_pattern": {"primary": "parallel", "tasks": tasks}}, merged(agent("after"), json!({"with": reads_all}))]);
    let stage = Stage::new(draft("w", json!({"primary": "sequential", "steps": steps}))).await;
    stage
        .runtime
        .dispatcher
        .end_attempt(&stage.plan, stage.take_for_good().await, success(json!("b".repeat(15_000))))
        .await
        .unwrap();
    let sizes = async |filter| {
        stage.runtime.bus.broker.scan(filter).await.unwrap().iter().map(|it| it.message.body.len()).collect::<Vec<_>>()
    };
    assert!(
        matches!(&sizes("os.step.ready.w").await[..], all if all.len() == 100 && all.iter().all(|size| *size < 1000))
    );

    stage.start_worker(json!({"task": says(json!("t".repeat(15_000))), "after": {"output_from": "previous"}}));
    stage.start_coordinator();
    expect(&stage.outcome().await, json!({"result.99": "t".repeat(15_000), "result.100": "b".repeat(15_000)}));
    assert!(sizes("os.journal.0.>").await.iter().all(|size| *size <= 512 << 10));
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_message_is_gone_holds_nothing_up() {
    let stage = Stage::new(chain("w", &["a"])).await;
    let (delivery, token) = stage.take().await;
    let claim = Start { message: delivery.position.clone(), held_until_ms: u64::MAX, ..Start::default() };
    let key = Key::Start { step: Instance::new("a", &[]), attempt: 1, claim: 0 };
    stage.runtime.journal.create(&stage.run, &key, claim).await.unwrap();
    delivery.acker.acknowledge().await;

    stage.runtime.messages.enqueue(&stage.plan, token, Sending::Repair).await.unwrap();
    stage.start_worker(json!({"a": says(json!(1))}));
    expect(&stage.outcome().await, json!({"result": 1}));
}

#[tokio::test(start_paused = true)]
async fn an_admission_that_a_repeated_trigger_left_cannot_be_cancelled_into_a_second_outcome() {
    let stage = Stage::new(chain("w", &["a"])).await;
    stage.runtime.archive.close(&stage.run, String::new()).await.unwrap();
    assert!(!stage.runtime.halts.cancel(&stage.run, "too late").await.unwrap());
    assert_eq!(stage.count("os.outcome.*").await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_response_whose_writer_died_is_told_of_even_if_its_step_is_cancelled() {
    for is_cancelled in [false, true] {
        let stage = Stage::new(merged(chain("w", &["a"]), json!({"approval_requirements": [{"before": "a"}]}))).await;
        stage.start_worker(json!({"a": says(json!(1))}));
        let_pass(1).await;
        let (id, wait) = stage.runtime.waits.list(quorate_wire::WaitKind::Approval).await.unwrap().remove(0);
        let response = quorate_wire::Response { digest: wait.digest, ..Default::default() };
        stage.runtime.journal.create(&id.run, &id.key(quorate_wire::Part::Response), response).await.unwrap();
        match is_cancelled {
            true => assert!(stage.runtime.halts.cancel(&id.run, "enough").await.unwrap()),
            false => stage.runtime.waits.wake(wait.token).await.unwrap(),
        }
        stage.outcome().await;
        assert_eq!(stage.count("os.approval.decided").await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_after_its_run_has_ended_is_refused() {
    let stage = Stage::new(merged(chain("w", &["a"]), json!({"approval_requirements": [{"before": "a"}]}))).await;
    stage.start_worker(json!({"a": says(json!(1))}));
    let_pass(1).await;
    let (id, wait) = stage.runtime.waits.list(quorate_wire::WaitKind::Approval).await.unwrap().remove(0);
    assert!(stage.runtime.halts.cancel(&id.run, "enough").await.unwrap());
    let refusal = stage.runtime.waits.settle(&id, wait, Default::default()).await.unwrap().unwrap_err();
    assert_eq!(refusal.code, "NO_LONGER_WAITING");
    assert_eq!(stage.count("os.approval.decided").await, 0);
}

struct Panics;

#[async_trait]
impl StandIn for Panics {
    async fn say(&self, _: &Agent, _: Estimate) -> (Result<Saying, quorate_wire::Error>, Estimate) {
        panic!("on purpose")
    }

    async fn embed(&self, _: Estimate) -> (Vec<f32>, Estimate) {
        panic!("on purpose")
    }

    async fn send(&self, _: (Instance, String), _: &Arc<Tool>, _: &Value, _: &str) -> Sent {
        panic!("on purpose")
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_panics_fails_its_run_and_is_not_sent_round_again() {
    for effect in ["read", "write"] {
        let tool = json!({"http": {"url": "http://127.0.0.1:1/"}, "effect": effect});
        let stage = Stage::new(with_tools(json!([calls("t")]), json!({"t": tool}))).await;
        stage.start_worker_with(Stubs::default(), Some(Box::new(|_, _| Arc::new(Panics))));
        expect(&stage.outcome().await, json!({"status": "failure", "errors.0.code": "INTERNAL"}));
        assert_eq!(stage.count("os.dlq.>").await, 1);
    }
}

impl Stage {
    async fn later_messages(&self) -> u64 {
        self.runtime.bus.broker.last_sequence("os.step.ready.w").await.unwrap()
    }

    /// Each event's step, or null for the workflow's.
    async fn announced_steps(&self) -> Value {
        let events = self.runtime.bus.broker.scan("os.outcome.*").await.unwrap();
        events
            .iter()
            .map(|it| serde_json::from_slice::<Value>(&it.message.body).unwrap()["data"]["step_id"].take())
            .collect()
    }

    async fn steps_that_started(&self) -> Vec<String> {
        let history = self.runtime.journal.history(&self.run).await.unwrap().unwrap();
        history.records.iter().map(|(key, _)| key.to_string()).filter(|key| key.starts_with("start:")).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_keeps_the_next_step_for_a_second_and_each_step_has_its_start_and_its_event() {
    for (delay_ms, messages) in [(0, 0), (600, 1), (1000, 3)] {
        let stage = Stage::new(chain("w", &["a", "b", "c", "d"])).await;
        stage.start_worker(json!({"*": {"delay_ms": delay_ms, "output": 1}}));
        expect(&stage.outcome().await, json!({"result": 1}));
        assert_eq!(stage.later_messages().await, messages);
        assert_eq!(stage.claims().await as u64, 1 + messages);
        assert_eq!(stage.steps_that_started().await, ["a", "b", "c", "d"].map(|step| format!("start:{step}:1:0")));
        assert_eq!(stage.announced_steps().await, json!(["a", "b", "c", "d", null]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_the_step_after_the_one_that_is_running() {
    let stage = Stage::new(chain("w", &["a", "b"])).await;
    stage.start_worker(json!({"*": {"delay_ms": 500, "output": 1}}));
    tokio::time::sleep(Duration::from_millis(100)).await;
    let pause = |entry: &mut quorate_runtime::RegistryEntry| {
        entry.paused = true;
        Ok(())
    };
    stage.runtime.registry.amend("w", pause).await.unwrap().unwrap();
    let_pass(60).await;
    assert_eq!(stage.steps_that_started().await, ["start:a:1:0"]);
}

#[tokio::test(start_paused = true)]
async fn a_kept_step_is_cancelled_at_once_and_a_repair_does_not_run_it_again() {
    let stage = Stage::new(chain("w", &["a", "b"])).await;
    stage.start_worker(json!({"a": says(json!(1)), "b": never()}));
    let_pass(1).await;
    let history = stage.runtime.journal.history(&stage.run).await.unwrap().unwrap();
    let kept = history.frontier(&stage.plan).unwrap().steps.remove(0);
    stage.runtime.messages.enqueue(&stage.plan, kept, Sending::Repair).await.unwrap();
    let_pass(1).await;
    assert_eq!(stage.claims().await, 1);
    assert!(stage.runtime.halts.cancel(&stage.run, "enough").await.unwrap());
    let_pass(1).await;
    expect(&stage.outcome().await, json!({"status": "cancelled"}));
    assert_eq!(stage.count("os.step.ready.w.first").await, 0);
}

#[tokio::test(start_paused = true)]
async fn whoever_gets_a_dead_workers_message_goes_on_from_the_last_step_that_it_kept() {
    let stage = Stage::new(chain("w", &["a", "b", "c"])).await;
    let (delivery, mut token) = stage.take().await;
    let claim = Start { message: delivery.position, held_until_ms: u64::MAX, ..Start::default() };
    let first = Key::Start { step: Instance::new("a", &[]), attempt: 1, claim: 0 };
    stage.runtime.journal.commit(&token.run, &first, claim.clone()).await.unwrap();
    for successor in ["b", "c"] {
        let mut verdict = judge(&stage.plan, &token, success(json!("old")), stage.runtime.now_ms()).unwrap();
        verdict.kept = Some(KeptStep { step: successor.to_owned(), claim: claim.clone() }.into());
        let key = verdict_key(&stage.plan, &token).unwrap();
        stage.runtime.journal.commit(&token.run, &key, verdict.clone()).await.unwrap();
        let Ok(Next::Step(next)) = after_verdict(&stage.plan, token, &verdict) else { panic!("no step") };
        token = next;
    }
    stage.start_worker(json!({"c": computes("previous + ' and new'")}));
    expect(&stage.outcome().await, json!({"result": "old and new"}));
    assert_eq!(stage.steps_that_started().await, ["start:a:1:0", "start:b:1:0", "start:c:1:0", "start:c:1:1"]);
    assert_eq!(stage.announced_steps().await, json!(["a", "b", "c", null]));
    assert_eq!(stage.later_messages().await, 0);
}
