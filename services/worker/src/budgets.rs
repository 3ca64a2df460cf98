//! Holding a step's calls to the budgets of its run, and asking for more when one runs out.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_flow::budget::{Account, Amount, Grant, Limit, Reservation};
use quorate_runtime::Runtime;
use quorate_wire::{Budget, Code, Data, Ending, Error, Part, Response, Status, WaitId};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::limits::Limits;
use crate::step::{Context, Stop};
use crate::waits::StepWaits;

const ASK_EVERY: Duration = Duration::from_millis(50);
/// `quorate run` leases its messages for a day, and what a killed command had reserved must not be held that long.
const LONGEST_LEASE: Duration = Duration::from_secs(10);
/// Past the two days in which every provider ends a batch.
const LONGEST_BATCH_MS: u64 = 50 * 3_600_000;
/// A step that waits for refunds asks again after a quarter of its run's age, within these bounds.
const POSTPONEMENT_MS: (u64, u64) = (1000, 900_000);

#[derive(Clone, Copy)]
pub(crate) struct Budgets<'a> {
    pub context: &'a Context<'a>,
    pub limits: &'a Limits,
}

/// An amount that is reserved in every budget of a run. However it is dropped, it is settled at once.
#[derive(Default)]
pub(crate) struct Reserved(Option<Held>);

struct Held {
    /// What is to be counted, if the reservation ends now.
    owed: Arc<Mutex<Amount>>,
    end: DropGuard,
    task: JoinHandle<quorate_runtime::Result<()>>,
}

/// Makes, renews and settles a reservation. It is a task of its own, since its step may be dropped at any point.
struct ReservationTask {
    runtime: Runtime,
    budgets: Vec<Budget>,
    holder: String,
    amount: Amount,
    owed: Arc<Mutex<Amount>>,
    end: CancellationToken,
}

/// The index of the first budget that did not grant a reservation, and its answer.
type Denial = (usize, Grant);

fn account_of(budget: &Budget) -> String {
    format!("budget.{}", budget.owner)
}

impl ReservationTask {
    async fn keep(self, answer: oneshot::Sender<Option<Denial>>) -> quorate_runtime::Result<()> {
        let nonce = uuid::Uuid::new_v4().to_string();
        let denial = self.reserve(&nonce).await;
        if let Ok(None) = denial {
            let _ = answer.send(None);
            self.end.run_until_cancelled(self.renew(&nonce)).await;
            return self.settle(&nonce).await;
        }
        // Nothing is held while waiting, or two budgets could wait for each other.
        self.settle(&nonce).await?;
        let _ = answer.send(denial?);
        Ok(())
    }

    fn lease(&self) -> Duration {
        self.runtime.bus.lease().min(LONGEST_LEASE)
    }

    fn until_ms(&self) -> u64 {
        self.runtime.now_ms() + 2 * self.lease().as_millis() as u64
    }

    async fn reserve(&self, nonce: &str) -> quorate_runtime::Result<Option<Denial>> {
        let wanted = Reservation { nonce: nonce.to_owned(), amount: self.amount, until_ms: self.until_ms() };
        for (index, budget) in self.budgets.iter().enumerate() {
            let reserve = |account: &mut Account| account.reserve(budget, &self.holder, &wanted, self.runtime.now_ms());
            match self.runtime.state.update(&account_of(budget), reserve).await? {
                Grant::Granted => {}
                denial => return Ok(Some((index, denial))),
            }
        }
        Ok(None)
    }

    async fn renew(&self, nonce: &str) {
        loop {
            tokio::time::sleep(self.lease() / 2).await;
            let until_ms = self.until_ms();
            for budget in &self.budgets {
                let renew = |account: &mut Account| account.renew(&self.holder, nonce, until_ms);
                // If it runs out, all of it counts as spent, which is safe.
                let _ = self.runtime.state.update(&account_of(budget), renew).await;
            }
        }
    }

    async fn settle(&self, nonce: &str) -> quorate_runtime::Result<()> {
        let owed = *self.owed.lock().expect("nothing panics while it holds the lock");
        for budget in &self.budgets {
            let settle = |account: &mut Account| account.settle(&self.holder, nonce, owed);
            self.runtime.state.update(&account_of(budget), settle).await?;
        }
        Ok(())
    }
}

impl Reserved {
    /// Until this is called, nothing is owed.
    pub fn owe(&self, amount: Amount) {
        if let Some(held) = &self.0 {
            *held.owed.lock().expect("nothing panics while it holds the lock") = amount;
        }
    }

    /// Returns once what is owed has been counted.
    pub async fn settle(self) -> quorate_runtime::Result<()> {
        let Some(Held { end, task, .. }) = self.0 else { return Ok(()) };
        drop(end);
        task.await.map_err(quorate_runtime::Error::malformed)?
    }
}

impl Budgets<'_> {
    pub async fn spend_an_invocation(&self) -> Result<(), Stop> {
        let _turn = self.context.spending.lock().await;
        let reserved = self.reserve(Amount::ONE_INVOCATION).await?;
        reserved.owe(Amount::ONE_INVOCATION);
        Ok(reserved.settle().await?)
    }

    /// For a call that will be counted as spent while it waits in a batch.
    pub async fn advance(&self, counted: Amount) -> Result<(), Stop> {
        let nonce = uuid::Uuid::new_v4().as_fields().0;
        let until_ms = self.context.runtime.now_ms() + LONGEST_BATCH_MS;
        for budget in &self.context.run().budgets {
            let advance = |account: &mut Account| account.advance(nonce, counted, until_ms);
            self.context.runtime.state.update(&account_of(budget), advance).await?;
        }
        Ok(())
    }

    /// Puts what a call has cost in place of what it was counted with. Only the first refund for a wait counts.
    pub async fn refund(&self, wait: &quorate_wire::WaitId, counted: Amount, spent: Amount) -> Result<(), Stop> {
        let nonce =
            u32::from_str_radix(&quorate_plan::digest(wait.to_string())[..8], 16).expect("a digest is hexadecimal");
        for budget in &self.context.run().budgets {
            let refund = |account: &mut Account| account.refund(nonce, counted, spent);
            self.context.runtime.state.update(&account_of(budget), refund).await?;
        }
        Ok(())
    }

    /// Waits for as long as the amount fits only if other calls turn out cheaper.
    pub async fn reserve(&self, amount: Amount) -> Result<Reserved, Stop> {
        if self.context.run().budgets.is_empty() {
            return Ok(Reserved::default());
        }
        Box::pin(self.reserve_in_all(amount)).await
    }

    async fn reserve_in_all(&self, amount: Amount) -> Result<Reserved, Stop> {
        let budgets = &self.context.run().budgets;
        let mut answer = self.try_to_reserve(amount).await?;
        loop {
            answer = match answer {
                Ok(reserved) => return Ok(reserved),
                Err((index, Grant::Exhausted { limit, raises })) => {
                    self.ask_for_raise(&budgets[index], limit, raises).await?;
                    self.try_to_reserve(amount).await?
                }
                Err((_, Grant::AfterBatches)) => {
                    let age_ms = self.context.runtime.now_ms().saturating_sub(self.context.run().started_at_ms);
                    let delay_ms = (age_ms / 4).clamp(POSTPONEMENT_MS.0, POSTPONEMENT_MS.1);
                    return Err(Stop::Postponed(Duration::from_millis(delay_ms)));
                }
                Err((index, _)) => self.context.wait(self.reserve_in_turn(amount, &budgets[index])).await??,
            }
        }
    }

    /// Of those on this worker who wait for one budget, only the first keeps asking.
    async fn reserve_in_turn(&self, amount: Amount, budget: &Budget) -> Result<Result<Reserved, Denial>, Stop> {
        let line = self.limits.join_line(&account_of(budget), 1);
        let _head = line.head().await;
        loop {
            match self.try_to_reserve(amount).await? {
                Err((_, Grant::Later)) => tokio::time::sleep(ASK_EVERY).await,
                answer => return Ok(answer),
            }
        }
    }

    async fn try_to_reserve(&self, amount: Amount) -> Result<Result<Reserved, Denial>, Stop> {
        let context = self.context;
        let task = ReservationTask {
            runtime: context.runtime.clone(),
            budgets: context.run().budgets.clone(),
            holder: format!("{}:{}", context.run().id, context.instance),
            amount,
            owed: Arc::default(),
            end: CancellationToken::new(),
        };
        let owed = task.owed.clone();
        let end = task.end.clone().drop_guard();
        let (answer, answered) = oneshot::channel();
        let reserved = Reserved(Some(Held { owed, end, task: tokio::spawn(task.keep(answer)) }));
        match answered.await {
            Ok(None) => Ok(Ok(reserved)),
            Ok(Some(denial)) => Ok(Err(denial)),
            Err(_) => Err(reserved.settle().await.expect_err("only a keeper that failed gives no answer").into()),
        }
    }

    /// Returns only if the budgets allow a child so deep, or a person does.
    pub async fn check_depth(&self, depth: u32) -> Result<(), Stop> {
        for budget in &self.context.run().budgets {
            if budget.deepest.is_some_and(|deepest| depth > deepest)
                && let Some(ending) = self.refusal(budget, Limit::Depth, &format!("depth-{}", budget.owner)).await?
            {
                return Err(ending.into());
            }
        }
        Ok(())
    }

    /// How the step is to end, unless a person lets it exceed the limit.
    async fn refusal(&self, budget: &Budget, limit: Limit, slot: &str) -> Result<Option<Ending>, Stop> {
        let cause = Error::fatal(Code::BudgetExhausted, format!("the budget's `{limit}` would be exceeded"));
        let Some(terms) = budget.approval.clone() else { return Ok(Some(Ending::of(Status::Failure, [cause]))) };
        let subject = json!({
            "budget": budget.owner.value,
            "tokens": budget.tokens,
            "cost": budget.cost.map(quorate_wire::from_millionths),
            "invocations": budget.invocations,
        });
        let waits = StepWaits { context: self.context };
        let refusal = waits.refusal(slot, &cause.message, Data::new(subject), terms).await?;
        Ok(refusal.map(|ending| Ending { errors: [vec![cause], ending.errors].concat(), ..ending }))
    }

    /// Returns once the budget has been granted again.
    async fn ask_for_raise(&self, budget: &Budget, limit: Limit, raises: u64) -> Result<(), Stop> {
        let runtime = self.context.runtime;
        let name = account_of(budget);
        let slot = format!("budget-{}-{raises}", budget.owner);
        let own = StepWaits { context: self.context }.id(&slot);
        let join = |account: &mut Account| account.ask_for_raise(raises, &own.to_string());
        if budget.approval.is_some() && !runtime.state.update(&name, join).await? {
            return Ok(());
        }
        let refusal = self.refusal(budget, limit, &slot).await?;
        if let Some(response) = runtime.journal.read::<Response>(&own.run, &own.key(Part::Response)).await? {
            let answer = |account: &mut Account| account.answer_raise(raises, refusal.is_none());
            let asking = runtime.state.update(&name, answer).await?;
            let same_raise = asking.iter().filter_map(|id| WaitId::parse(id)).filter(|id| id.slot == own.slot);
            let mut answered = BTreeSet::new();
            for id in same_raise {
                // One answer goes for all the steps that ask for the same raise.
                if id != own && response.is_answer() {
                    runtime.waits.pass_on_approval(&id, response.clone()).await?;
                }
                answered.insert(id.to_string());
            }
            runtime.state.update(&name, |account: &mut Account| account.forget_approvals(&answered)).await?;
        }
        refusal.map_or(Ok(()), |ending| Err(ending.into()))
    }
}
