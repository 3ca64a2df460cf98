//! What one evaluation may spend. Its runs have an engine each, and so cannot share a contract's budget.

use quorate_scoring::Observation;
use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
struct Amount {
    cost: f64,
    tokens: u64,
}

#[derive(Default)]
struct Spending {
    total: Amount,
    /// The most that one run has taken. Each that is under way is reckoned at that.
    dearest: Option<Amount>,
    under_way: u32,
}

#[derive(Default)]
pub struct Budget {
    pub most_cost: Option<f64>,
    most_tokens: Option<u64>,
    spending: watch::Sender<Spending>,
}

impl Budget {
    pub fn new(most_cost: Option<f64>, most_tokens: Option<u64>) -> Self {
        Self { most_cost, most_tokens, ..Self::default() }
    }

    fn has_room(&self, Spending { total, dearest, under_way }: &Spending) -> bool {
        let Some(dearest) = dearest else {
            // The first run goes alone, since nothing is known of what one takes.
            return *under_way == 0 || (self.most_cost.is_none() && self.most_tokens.is_none());
        };
        let runs = under_way + 1;
        self.most_cost.is_none_or(|most| total.cost + dearest.cost * f64::from(runs) <= most)
            && self.most_tokens.is_none_or(|most| total.tokens + dearest.tokens * u64::from(runs) <= most)
    }

    /// Waits until another run fits, and returns `false` if none ever will. Each run that it lets start must be settled.
    pub(super) async fn admit(&self) -> bool {
        loop {
            let is_admitted = self.spending.send_if_modified(|spending| {
                let has_room = self.has_room(spending);
                spending.under_way += u32::from(has_room);
                has_room
            });
            if is_admitted {
                return true;
            }
            let mut changes = self.spending.subscribe();
            let settled = changes.wait_for(|spending| spending.under_way == 0 || self.has_room(spending)).await;
            if !settled.is_ok_and(|spending| self.has_room(&spending)) {
                return false;
            }
        }
    }

    pub(super) fn settle(&self, run: &Observation) {
        let used = Amount { cost: run.cost().unwrap_or(0.0), tokens: run.tokens() };
        self.spending.send_modify(|spending| {
            spending.under_way -= 1;
            spending.total.cost += used.cost;
            spending.total.tokens += used.tokens;
            // One that called nothing, such as a refused input, tells nothing of the others.
            if used.tokens > 0 {
                let dearest = spending.dearest.unwrap_or_default();
                spending.dearest =
                    Some(Amount { cost: dearest.cost.max(used.cost), tokens: dearest.tokens.max(used.tokens) });
            }
        });
    }

    /// The cost and the tokens so far.
    pub fn spent(&self) -> (f64, u64) {
        let total = self.spending.borrow().total;
        (total.cost, total.tokens)
    }
}
