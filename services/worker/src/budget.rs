//! Budgets. The most that a call can cost is reserved before it, and what it did cost is settled after it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_agents::{Estimate, Model};
use quorate_runtime::{Result, Runtime};
use quorate_wire::{Budget, Data, Decided, Error, Part, Response, Status, WaitId, WaitKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::job::{End, Job};

const ASK_EVERY: Duration = Duration::from_millis(50);
const SETTLING_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Amount {
    pub tokens: u64,
    /// In millionths.
    pub cost: u64,
    pub invocations: u64,
}

impl Amount {
    pub fn of_call(model: &Model, Estimate { input, output }: Estimate) -> Self {
        Self { tokens: input + output, cost: model.cost(input, output).unwrap_or_default(), invocations: 1 }
    }

    fn plus(self, more: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(more.tokens),
            cost: self.cost.saturating_add(more.cost),
            invocations: self.invocations.saturating_add(more.invocations),
        }
    }

    /// The first limit that it is over, when the budget has been granted so many times.
    fn excess(self, budget: &Budget, grants: u64) -> Option<&'static str> {
        let all = [
            ("tokens", self.tokens, budget.tokens),
            ("cost", self.cost, budget.cost),
            ("invocations", self.invocations, budget.invocations),
        ];
        all.into_iter()
            .find(|(_, amount, limit)| limit.is_some_and(|limit| *amount > limit.saturating_mul(grants)))
            .map(|it| it.0)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Account {
    spent: Amount,
    /// By the step that made each. A step makes one call at a time.
    reserved: BTreeMap<String, Reserved>,
    /// Each approval grants the budget once more.
    raises: u64,
    /// The approvals that are open for the next raise. The first answer goes for them all.
    asking: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Reserved {
    nonce: String,
    amount: Amount,
    until_ms: u64,
}

#[derive(Debug, PartialEq)]
enum Answer {
    Granted,
    /// It depends on what other calls turn out to cost.
    Later,
    Exhausted {
        limit: &'static str,
        raises: u64,
    },
}

impl Account {
    fn reserve(&mut self, budget: &Budget, holder: &str, wanted: &Reserved, now_ms: u64) -> Answer {
        // A call whose worker was lost may have cost all that it could.
        let is_lost =
            |by: &String, it: &mut Reserved| it.nonce != wanted.nonce && (by == holder || it.until_ms <= now_ms);
        self.spent = self.reserved.extract_if(.., is_lost).fold(self.spent, |spent, (_, lost)| spent.plus(lost.amount));
        let others = self.reserved.iter().filter(|(by, _)| *by != holder).map(|(_, it)| it.amount);
        let (least, grants) = (self.spent.plus(wanted.amount), self.raises + 1);
        match (least.excess(budget, grants), others.fold(least, Amount::plus).excess(budget, grants)) {
            (Some(limit), _) => Answer::Exhausted { limit, raises: self.raises },
            (None, Some(_)) => Answer::Later,
            (None, None) => {
                self.reserved.insert(holder.to_owned(), wanted.clone());
                Answer::Granted
            }
        }
    }
}

/// If it is dropped, as when its step is cancelled in mid-call, all of it counts as spent.
pub(crate) struct Reservation(Option<Open>);

struct Open {
    runtime: Runtime,
    accounts: Vec<String>,
    holder: String,
    reserved: Reserved,
}

impl Open {
    async fn settle(self, spent: Option<Amount>) -> Result<()> {
        let settle = |account: &mut Account| {
            if account.reserved.get(&self.holder) == Some(&self.reserved) {
                account.reserved.remove(&self.holder);
                account.spent = account.spent.plus(spent.unwrap_or(self.reserved.amount));
            }
        };
        for account in &self.accounts {
            self.runtime.update(account, settle).await?;
        }
        Ok(())
    }
}

impl Reservation {
    /// `None` means that what was spent is not known.
    pub async fn settle(mut self, spent: Option<Amount>) -> Result<()> {
        if let Some(open) = self.0.take() { open.settle(spent).await } else { Ok(()) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let (Some(open), Ok(tokio)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            tokio.spawn(open.settle(None));
        }
    }
}

fn account_of(budget: &Budget) -> String {
    format!("budget.{}", budget.owner)
}

impl Job<'_> {
    pub async fn reserve_call(&self, model: &Model, most: Estimate) -> Reservation {
        if model.prices().is_none() && self.token.run.budgets.iter().any(|budget| budget.cost.is_some()) {
            let message =
                format!("under a budget of cost, [models.{}] needs `input_price` and `output_price`", model.name);
            return self.end_as(Status::Failure, Error::fatal("MODEL_NOT_CONFIGURED", message)).await;
        }
        self.or_interrupt(Box::pin(self.reserve(Amount::of_call(model, most), model.timeout().as_millis() as u64)))
            .await
    }

    pub async fn spend_an_invocation(&self) {
        let one = Amount { invocations: 1, ..Amount::default() };
        if !self.token.run.budgets.is_empty() {
            Box::pin(self.or_interrupt(async { self.reserve(one, 0).await?.settle(None).await })).await
        }
    }

    async fn reserve(&self, amount: Amount, lasts_ms: u64) -> Result<Reservation> {
        let (runtime, budgets) = (&self.worker.runtime, &self.token.run.budgets);
        'all: while !budgets.is_empty() {
            let until_ms = runtime.now_ms() + lasts_ms + SETTLING_MS;
            let reserved = Reserved { nonce: uuid::Uuid::new_v4().to_string(), amount, until_ms };
            let holder = format!("{}:{}", self.token.run.id, self.instance);
            let mut open = Open { runtime: runtime.clone(), accounts: Vec::new(), holder, reserved };
            for budget in budgets {
                let reserve =
                    |account: &mut Account| account.reserve(budget, &open.holder, &open.reserved, runtime.now_ms());
                let answer = runtime.update(&account_of(budget), reserve).await?;
                if answer == Answer::Granted {
                    open.accounts.push(account_of(budget));
                    continue;
                }
                // Nothing is held while waiting, or two budgets could wait for each other.
                open.settle(Some(Amount::default())).await?;
                match answer {
                    Answer::Exhausted { limit, raises } => self.ask_for_raise(budget, limit, raises).await?,
                    _ => {
                        let line = self.worker.limits.join_line(&account_of(budget), 1);
                        let in_turn = async {
                            let _head = line.head().await;
                            tokio::time::sleep(ASK_EVERY).await
                        };
                        self.wait(in_turn).await;
                    }
                }
                continue 'all;
            }
            return Ok(Reservation(Some(open)));
        }
        Ok(Reservation(None))
    }

    /// Returns only if the budget allows it, or a person does.
    pub async fn check_depth(&self, depth: u32) {
        for budget in
            self.token.run.budgets.iter().filter(|budget| budget.deepest.is_some_and(|deepest| depth > deepest))
        {
            if let Err(end) = self.ask_to_exceed(budget, "depth", &format!("depth-{}", budget.owner)).await {
                return self.interrupt(Ok(end)).await;
            }
        }
    }

    async fn ask_to_exceed(&self, budget: &Budget, limit: &str, slot: &str) -> std::result::Result<(), End> {
        let cause = Error::fatal("BUDGET_EXHAUSTED", format!("the budget's `{limit}` would be exceeded"));
        let ending = match budget.approval.clone() {
            None => quorate_wire::Ending::of(Status::Failure, []),
            Some(terms) => {
                let cost = budget.cost.map(|cost| cost as f64 / 1e6);
                let subject = json!({"budget": budget.owner.value, "tokens": budget.tokens, "cost": cost, "invocations": budget.invocations});
                let Err(ending) = self.approval(slot, &cause.message, Data::new(subject), terms).await else {
                    return Ok(());
                };
                ending
            }
        };
        Err(End::Attempted(Box::new(
            quorate_wire::Ending { errors: [vec![cause], ending.errors].concat(), ..ending }.into(),
        )))
    }

    async fn ask_for_raise(&self, budget: &Budget, limit: &str, raises: u64) -> Result<()> {
        let (runtime, name, slot) =
            (&self.worker.runtime, account_of(budget), format!("budget-{}-{raises}", budget.owner));
        let own = self.wait_id(&slot);
        let join = |account: &mut Account| (account.raises == raises).then(|| account.asking.insert(own.to_string()));
        if budget.approval.is_some() && runtime.update(&name, join).await?.is_none() {
            return Ok(());
        }
        let answered = self.ask_to_exceed(budget, limit, &slot).await;
        if let Some(response) = runtime.read::<Response>(&own.run, &own.key(Part::Response)).await? {
            let raise = |account: &mut Account| {
                account.raises = account.raises.max(raises + u64::from(answered.is_ok()));
                account.asking.iter().filter(|id| id.ends_with(&slot)).cloned().collect::<BTreeSet<_>>()
            };
            let others = runtime.update(&name, raise).await?;
            for id in others
                .iter()
                .filter_map(|id| WaitId::parse(id))
                .filter(|id| *id != own && response.decision() != Decided::Expired)
            {
                match runtime.open_wait_of(WaitKind::Approval, &id).await? {
                    Ok(wait) => drop(runtime.settle_wait(&id, wait, response.clone()).await?),
                    // It has not got as far as asking, and will find the answer when it does.
                    Err(refusal) if refusal.code == "UNKNOWN_ID" => {
                        runtime.create(&id.run, &id.key(Part::Response), response.clone()).await?;
                        // Unless it has asked in this very moment.
                        if let Some(wait) = runtime.read(&id.run, &id.key(Part::Wait)).await? {
                            drop(runtime.settle_wait(&id, wait, response.clone()).await?);
                        }
                    }
                    Err(_) => {}
                }
            }
            runtime.update(&name, |account: &mut Account| account.asking.retain(|id| !others.contains(id))).await?;
        }
        match answered {
            Ok(()) => Ok(()),
            Err(end) => self.interrupt(Ok(end)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_can_be_repeated_and_a_lost_one_counts_as_spent() {
        let (budget, mut account) = (Budget { tokens: Some(100), ..Budget::default() }, Account::default());
        let wanted = |nonce: &str| Reserved {
            nonce: nonce.to_owned(),
            amount: Amount { tokens: 60, ..Amount::default() },
            until_ms: 10,
        };
        assert_eq!(account.reserve(&budget, "a", &wanted("1"), 0), Answer::Granted);
        assert_eq!(account.reserve(&budget, "a", &wanted("1"), 0), Answer::Granted);
        assert_eq!(account.reserve(&budget, "b", &wanted("2"), 9), Answer::Later);
        assert_eq!(account.reserve(&budget, "b", &wanted("2"), 10), Answer::Exhausted { limit: "tokens", raises: 0 });
    }
}
