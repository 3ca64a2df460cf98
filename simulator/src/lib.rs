//! The simulator: the production services over the embedded ports, in virtual time, under faults that one seed decides.
//! Models, tools and people are stand-ins. What everyone did is logged, and the log is then held to the promises.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod batches;
mod caps;
mod checks;
mod database;
mod erasure;
mod faults;
mod fleet;
mod history;
mod outside;
mod people;
mod ports;
mod process;
mod rehearsal;
mod responders;
mod summary;
mod values;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use quorate_agents::{ModelSettings, Models};
use quorate_plan::{Kind, Plan, Trigger};
use serde_json::Value;

pub use checks::{Played, Promise, Violation};
pub use faults::{Fault, Sabotage};
pub use rehearsal::{Rehearsal, RehearsedCall};
pub use summary::{Reached, Summary};
use values::Hints;

/// Futures of a build without optimisation are deep.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Simulation {
    /// Children first, and the workflow to trigger last.
    plans: Arc<Vec<Plan>>,
    hints: Arc<Hints>,
    /// Without any, inputs are made from the input contract.
    pub inputs: Vec<Value>,
    /// Keys that are triggered for each seed.
    pub runs: usize,
    /// For a million tokens in and out, by the name of a model. Any other costs nothing.
    pub prices: BTreeMap<String, (f64, f64)>,
    /// In millionths. Once the workflow has spent that much, new runs are held for a while.
    pub cap_on_cost: Option<u64>,
    pub has_faults: bool,
    pub sabotage: Option<Sabotage>,
    /// Nothing is left to chance but the values that are made up.
    is_rehearsal: bool,
}

impl Simulation {
    pub fn of(mut plans: Vec<Plan>) -> Self {
        for plan in &mut plans {
            // A schedule would start runs for ever.
            plan.trigger = Trigger::Direct;
            plan.provenance = None;
            // Routes may share a label, and each must be told from the others in what a run notes.
            for (index, node) in plan.nodes.iter_mut().enumerate() {
                if let Kind::Route { arms, .. } = &mut node.kind {
                    arms.iter_mut().flat_map(|arm| &mut arm.label).for_each(|it| *it = format!("{index} {it}"));
                }
            }
        }
        Self {
            hints: Hints::of(&plans).into(),
            plans: plans.into(),
            inputs: Vec::new(),
            runs: 20,
            prices: BTreeMap::new(),
            cap_on_cost: None,
            has_faults: true,
            sabotage: None,
            is_rehearsal: false,
        }
    }

    /// The same seed plays the same events, at the same times.
    pub fn play(&self, seed: u64) -> Played {
        self.in_world(seed, fleet::play)
    }

    fn in_world<T: Send>(&self, seed: u64, act: impl AsyncFnOnce(&Arc<world::World>) -> T + Send) -> T {
        let playing = || {
            let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let tokio = tokio.expect("a runtime without I/O needs nothing of the system");
            // The services would warn of every fault.
            tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
                tokio.block_on(async { act(&world::World::new(self.clone(), seed)).await })
            })
        };
        std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, playing);
            thread.expect("the system can start threads").join().unwrap_or_else(|it| std::panic::resume_unwind(it))
        })
    }

    /// Plays the seeds on all cores. `each` sees them in no fixed order.
    pub fn survey(&self, seeds: Range<u64>, each: impl Fn(&Played) + Sync) -> Summary {
        let next = AtomicU64::new(0);
        let summary = Mutex::new(Summary::of(&self.plans));
        let take_seeds = || {
            while let Some(seed) = seeds.clone().nth(next.fetch_add(1, Ordering::Relaxed) as usize) {
                let played = self.play(seed);
                each(&played);
                summary.lock().expect("nothing panics while it holds the lock").add(played);
            }
        };
        std::thread::scope(|threads| {
            (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = threads.spawn(take_seeds))
        });
        summary.into_inner().expect("nothing panics while it holds the lock")
    }

    fn root(&self) -> &Plan {
        self.plans.last().expect("a simulation has a plan")
    }

    fn models(&self) -> Models {
        let of_scoring = self.plans.iter().flat_map(|plan| &plan.scoring).map(|scoring| &*scoring.plan);
        let agents =
            self.plans.iter().chain(of_scoring).flat_map(Plan::steps_and_guards).filter_map(|step| step.agent());
        let settings = |name: &String| {
            let (input, output) = self.prices.get(name).copied().unwrap_or_default();
            let settings = ModelSettings {
                model: format!("openai-compatible/{name}"),
                base_url: Some("http://simulated.invalid".to_owned()),
                timeout_ms: std::num::NonZeroU32::new(outside::LONGEST_CALL_MS as u32),
                batch_gather_ms: std::num::NonZeroU32::new(200),
                batch_poll_ms: std::num::NonZeroU32::new(batches::POLL_MS),
                input_price: Some(input),
                output_price: Some(output),
                ..ModelSettings::default()
            };
            (name.clone(), settings)
        };
        Models::new(agents.flat_map(|agent| agent.models()).map(settings).collect(), |_| None)
            .expect("these settings are sound")
    }
}
