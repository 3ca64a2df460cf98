//! Caps on what a tenant or a workflow spends in a day or a month, and which of them are reached.

use std::collections::BTreeMap;

use quorate_wire::{Code, Dimension, Error, Run, UsageQuestion, UsageRow, time_of, timestamp};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use utoipa::ToSchema;

/// As a cap's name, it stands for each one that has no cap of its own.
pub const EACH: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Spender {
    Tenant,
    /// With the children of its runs.
    Workflow,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Period {
    Day,
    Month,
}

impl Period {
    /// In UTC, as `2026-01-31` or `2026-01`.
    fn around(self, time_ms: u64) -> String {
        let length = match self {
            Self::Day => "2026-01-31".len(),
            Self::Month => "2026-01".len(),
        };
        timestamp(time_ms)[..length].to_owned()
    }
}

/// What a cap is on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Account {
    pub of: Spender,
    pub name: String,
    pub per: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cap {
    pub on: Account,
    /// In millionths.
    pub cost: u64,
    /// Otherwise new runs are taken, and held.
    pub refuses: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub account: Account,
    /// The day or the month. It lapses with that, even if no ledger is running.
    pub during: String,
    pub refuses: bool,
}

impl Reached {
    pub fn describe(&self) -> String {
        let Account { of, name, .. } = &self.account;
        format!("the {of} {name} has reached its cap on cost for {}", self.during)
    }

    pub fn refusal(&self) -> Option<Error> {
        self.refuses.then(|| Error::fatal(Code::CapReached, self.describe()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Caps {
    pub set: Vec<Cap>,
    pub reached: Vec<Reached>,
}

/// Its answer is what [`spending`] takes.
pub fn question(now_ms: u64) -> UsageQuestion {
    UsageQuestion {
        by: [Dimension::Tenant, Dimension::Root, Dimension::Day].iter().map(Dimension::to_string).collect(),
        since_ms: time_of(&format!("{}-01T00:00:00Z", Period::Month.around(now_ms))),
        ..UsageQuestion::default()
    }
}

/// What each has spent today, and in this month.
pub fn spending(rows: &[UsageRow], now_ms: u64) -> BTreeMap<Account, u64> {
    let mut spent = BTreeMap::new();
    for per in [Period::Day, Period::Month] {
        let during = per.around(now_ms);
        for row in rows {
            let [tenant, workflow, day] = &row.values[..] else { continue };
            for (of, name) in [(Spender::Tenant, tenant), (Spender::Workflow, workflow)] {
                if day.starts_with(&during) && !name.is_empty() {
                    *spent.entry(Account { of, name: name.clone(), per }).or_default() += row.cost;
                }
            }
        }
    }
    spent
}

impl Caps {
    pub fn cap_on(&self, account: &Account) -> Option<&Cap> {
        let find = |name: &str| {
            self.set.iter().find(|Cap { on, .. }| on.of == account.of && on.per == account.per && on.name == name)
        };
        find(&account.name).or_else(|| find(EACH))
    }

    pub fn judge(&mut self, spent: &BTreeMap<Account, u64>, now_ms: u64) {
        let reach = |(account, cost): (&Account, &u64)| {
            let cap = self.cap_on(account).filter(|cap| *cost >= cap.cost)?;
            Some(Reached { account: account.clone(), during: account.per.around(now_ms), refuses: cap.refuses })
        };
        self.reached = spent.iter().filter_map(reach).collect();
    }

    /// The cap that keeps a run from beginning: one that refuses, if there is any. What has begun may finish, with its
    /// children and its compensation.
    pub fn in_the_way_of(&self, run: &Run, now_ms: u64) -> Option<&Reached> {
        if run.parent.is_some() || run.undoes.is_some() {
            return None;
        }
        let applies = |Reached { account, during, .. }: &&Reached| {
            let name = match account.of {
                Spender::Tenant => run.tenant(),
                Spender::Workflow => Some(run.root_workflow()),
            };
            name == Some(&account.name) && *during == account.per.around(now_ms)
        };
        self.reached.iter().filter(applies).max_by_key(|reached| reached.refuses)
    }
}

#[cfg(test)]
mod tests {
    use quorate_wire::{Parent, TENANT};

    use super::*;

    #[test]
    fn a_cap_counts_its_own_period_and_lapses_with_it() {
        let at = |time: &str| time_of(&format!("2026-{time}:00:00Z")).unwrap();
        let row = |values: [&str; 3], cost| UsageRow {
            values: values.map(str::to_owned).into(),
            cost,
            ..UsageRow::default()
        };
        let cap =
            |of, name: &str, per, cost, refuses| Cap { on: Account { of, name: name.into(), per }, cost, refuses };
        let rows = [
            row(["small", "w", "2026-03-30"], 10),
            row(["large", "w", "2026-03-30"], 10),
            row(["early", "w", "2026-03-29"], 10),
            row(["", "costly", "2026-03-01"], 20),
            row(["", "costly", "2026-03-30"], 20),
        ];
        let set = vec![
            cap(Spender::Tenant, EACH, Period::Day, 10, false),
            cap(Spender::Tenant, "large", Period::Day, 11, false),
            cap(Spender::Workflow, "costly", Period::Month, 40, true),
        ];
        let mut caps = Caps { set, reached: Vec::new() };
        caps.judge(&spending(&rows, at("03-30T12")), at("03-30T12"));
        assert_eq!(question(at("03-30T12")).since_ms, Some(at("03-01T00")));

        let run = |tenant: &str, workflow: &str| Run {
            workflow_id: workflow.into(),
            labels: [(TENANT.into(), tenant.into())].into(),
            ..Run::default()
        };
        for (run, time, refuses) in [
            (run("small", "w"), "03-30T23", Some(false)),
            (run("small", "w"), "03-31T00", None),
            (run("large", "w"), "03-30T13", None),
            (run("early", "w"), "03-30T13", None),
            (run("small", "costly"), "03-30T13", Some(true)),
            (run("large", "costly"), "03-31T23", Some(true)),
            (run("large", "costly"), "04-01T00", None),
            (Run { parent: Some(Parent::default()), ..run("small", "w") }, "03-30T13", None),
        ] {
            assert_eq!(caps.in_the_way_of(&run, at(time)).map(|it| it.refuses), refuses, "{:?} at {time}", run.labels);
        }
    }
}
