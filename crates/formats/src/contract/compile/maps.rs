//! `for_each`, `map`, streaming pipelines and `reduce`.

use std::num::{NonZeroU32, NonZeroU64};

use quorate_plan::{BarrierRule, Each, Expr, OnItemFailure, PREVIOUS, Transform, Types};

use super::Compiler;
use super::tasks::TaskContext;
use crate::FaultCode;
use crate::build::Build;
use crate::contract::shape::Shape;
use crate::contract::syntax::{OnPartialFailure, Pattern, Primary, Task};
use crate::source::At;

const DEFAULT_AT_ONCE: u32 = 64;
const MAX_AT_ONCE: u64 = 10_000;
const MAX_ITEMS: u32 = 100_000;
const DEFAULT_BATCH_SIZE: u32 = 10;

/// The keys that a step and a pattern share.
#[derive(Default)]
pub(super) struct MapKeys<'a> {
    pub item: Option<&'a String>,
    pub max_concurrency: Option<NonZeroU32>,
    pub max_items: Option<NonZeroU32>,
    pub on_partial_failure: Option<OnPartialFailure>,
}

impl Pattern {
    /// A streaming pipeline in which no step names a list is a map.
    pub(super) fn streams_its_input(&self) -> bool {
        let names_no_list = self.steps.iter().flatten().all(|step| step.for_each.is_none());
        self.primary == Some(Primary::Pipeline)
            && self.streaming == Some(true)
            && (self.for_each.is_some() || names_no_list)
    }

    pub(super) fn map_keys(&self) -> MapKeys<'_> {
        let Self { max_concurrency, max_items, on_partial_failure, .. } = *self;
        MapKeys { item: self.r#as.as_ref(), max_concurrency, max_items, on_partial_failure }
    }
}

impl Compiler<'_, '_> {
    pub(super) fn each(&mut self, over: Expr, keys: MapKeys, at: &At) -> Each {
        self.at_most(keys.max_concurrency.map(|it| it.get().into()), MAX_AT_ONCE, at, "max_concurrency");
        self.at_most(keys.max_items.map(|it| it.get().into()), MAX_ITEMS.into(), at, "max_items");
        let at_once = keys.max_concurrency.map_or(DEFAULT_AT_ONCE, NonZeroU32::get);
        Each {
            over,
            item: self.item_name(keys.item, at),
            at_once: at_once.min(self.contract.max_concurrency.map_or(at_once, NonZeroU32::get)),
            max_items: keys.max_items.map_or(MAX_ITEMS, NonZeroU32::get),
            on_failure: if keys.on_partial_failure == Some(OnPartialFailure::Abort) {
                OnItemFailure::Abort
            } else {
                OnItemFailure::Null
            },
            counts_tasks: true,
            has_dependencies: false,
        }
    }

    fn item_name(&mut self, written: Option<&String>, at: &At) -> String {
        let Some(name) = written else { return Transform::ITEM.to_owned() };
        self.check_name(name, &at.join("as"));
        if (self.used_ids.contains(name) && name != quorate_plan::FINDING) || self.spelled_ids.contains(name) {
            self.report.error(
                &at.join("as"),
                FaultCode::Duplicate,
                format!("the name `{name}` is taken"),
                "use another word",
            );
        }
        name.clone()
    }

    /// An expression that the user wrote for a list.
    pub(super) fn list_expr(&mut self, source: &str, at: &At) -> Expr {
        let (list, shape) = self.shaped_expr(source, at);
        self.check_type(&shape, Types::LIST, &format!("`{list}`"), at);
        list
    }

    /// Adds the map. What its body binds is each item's own, and cannot be read afterwards.
    pub(super) fn for_each(
        &mut self,
        (id, at): (&str, &At),
        each: Each,
        timeout_ms: Option<NonZeroU64>,
        mut body: impl FnMut(&mut Self),
    ) {
        let outside = self.visible.clone();
        let shape = self.shape_of(&each.over).items();
        let item = each.item.clone();
        let results = self.fork("map", BarrierRule::Each(each), timeout_ms, &[id.to_owned()], |this, _| {
            [&*item, PREVIOUS].into_iter().for_each(|name| this.visible.bind(name, shape.clone()));
            this.visible.bind(&Each::index_name(&item), Types::NUMBER.into());
            let first = this.nodes.len();
            body(this);
            this.check_is_used(first, &[&item, &Each::index_name(&item)], "its item", at);
        });
        self.visible = outside;
        // An item that fails is null.
        self.visible.bind(PREVIOUS, Shape::list_of(Shape::any_of(&results).or_null()));
    }

    /// Steps with `for_each`, of which each maps over the results of the one before. The last one's id gets the list.
    pub(super) fn stages(&mut self, stages: &[(&Task, &str, At)], context: TaskContext) {
        let (first, first_id, at) = &stages[0];
        let (_, last_id, _) = &stages[stages.len() - 1];
        let over = self.list_expr(first.for_each.as_deref().unwrap_or_default(), &at.join("for_each"));
        let Task { max_concurrency, max_items, on_partial_failure, .. } = **first;
        let each =
            self.each(over, MapKeys { item: first.r#as.as_ref(), max_concurrency, max_items, on_partial_failure }, at);
        let outside = self.visible.clone();
        let mut shadowed = Vec::new();
        for (stage, _, at) in &stages[..stages.len() - 1] {
            let item = self.item_name(stage.r#as.as_ref(), at);
            for name in [Each::index_name(&item), item].into_iter().filter(|name| outside.get(name).is_some()) {
                shadowed.push((self.keep(Expr::name(&name)), name));
            }
        }
        let index = Expr::name(&Each::index_name(&each.item));
        self.for_each((first_id, at), each, None, |this| {
            let index = if stages.len() > 1 { this.keep(index.clone()) } else { index.clone() };
            this.once(first, first_id, at, context, &None);
            for (stage, id, at) in &stages[1..] {
                if stage.max_concurrency.or(stage.max_items).is_some() || stage.on_partial_failure.is_some() {
                    let message = "the stages of a stream share the limits of the first";
                    this.report.error(at, FaultCode::NoEffect, message, format!("move its map's keys to `{first_id}`"));
                }
                // As without streaming, it sees its item and not the earlier stage's.
                let item = this.item_name(stage.r#as.as_ref(), at);
                let shape = this.previous();
                this.visible = outside.clone();
                shadowed.iter().for_each(|(outer, name)| this.assign(name, outer.clone()));
                [&*item, PREVIOUS].into_iter().for_each(|name| this.visible.bind(name, shape.clone()));
                this.visible.bind(&Each::index_name(&item), Types::NUMBER.into());
                this.assign(&item, Expr::name(PREVIOUS));
                this.assign(&Each::index_name(&item), index.clone());
                let is_there = this.composed("exists(previous)", at);
                this.branch_on(is_there, |this| this.once(stage, id, at, context, &None), |_| ());
            }
        });
        self.assign(last_id, Expr::name(PREVIOUS));
        self.visible.bind(last_id, self.previous());
    }

    pub(super) fn map(&mut self, pattern: &Pattern, at: &At) {
        let over = self.list_expr(pattern.for_each.as_deref().unwrap_or(PREVIOUS), &at.join("for_each"));
        let each = self.each(over, pattern.map_keys(), at);
        let steps = self.list(&pattern.steps, at, "steps");
        let id = steps.first().map_or("none", Task::preferred_id);
        self.for_each((id, at), each, pattern.timeout_ms, |this| {
            this.sequence(steps, &at.join("steps"), TaskContext::Sequence, false)
        });
    }

    /// The steps turn a batch into one value, layer after layer, until one is left.
    pub(super) fn reduce(&mut self, pattern: &Pattern, at: &At) {
        let size = pattern.batch_size.unwrap_or(DEFAULT_BATCH_SIZE);
        if size < 2 {
            self.report.error(
                &at.join("batch_size"),
                FaultCode::UnboundedLoop,
                "such batches reduce nothing",
                "use 2 or more",
            );
        }
        let size = size.max(2);
        let steps = self.list(&pattern.steps, at, "steps");
        let over = self.list_expr(pattern.over.as_deref().unwrap_or(PREVIOUS), &at.join("over"));
        self.assign(PREVIOUS, over);
        // Later layers get the steps' own outputs as items.
        self.visible.bind(PREVIOUS, Shape::Unknown);
        self.check_is_list("what is to be reduced");
        // A batch that is lost takes many items with it, so by default that is a failure.
        let on_partial_failure = pattern.on_partial_failure.or(Some(OnPartialFailure::Abort));
        let batches = self.composed(&format!("chunks(compact(previous), {size})"), at);
        let each = self.each(batches, MapKeys { on_partial_failure, ..pattern.map_keys() }, at);
        let message = format!("the list has more than `max_items`, which is {}", each.max_items);
        self.fail_if(&format!("len(previous) > {}", each.max_items), "TOO_MANY_ITEMS", &message);
        let layers = each.max_items.ilog(size) + 1;
        let each =
            Each { item: "batch".to_owned(), max_items: each.max_items.div_ceil(size), counts_tasks: false, ..each };
        self.rounds(layers, quorate_plan::Fallback::Abort, |this| {
            let id = steps.first().map_or("none", Task::preferred_id);
            this.for_each((id, at), each, None, |this| {
                this.sequence(steps, &at.join("steps"), TaskContext::Sequence, false)
            });
            this.composed("len(previous) <= 1", at)
        });
        self.assign_composed(PREVIOUS, "previous[0]", at);
        self.visible.bind(PREVIOUS, self.previous().items());
    }
}
