//! `iterative` and `reflect-and-revise`.

use quorate_plan::{Expr, Fallback, Kind, OUTPUT, PREVIOUS, Read, Repeat, Step};
use serde_json::{Map, Value, json};

use super::Compiler;
use super::expressions::{null, quoted};
use super::tasks::Place;
use crate::Code;
use crate::contract::shape::Shape;
use crate::contract::syntax::{OnLimit, Pattern};
use crate::source::At;

const MAX_ROUNDS: u64 = 10_000;

impl Compiler<'_, '_> {
    pub(super) fn iterative(&mut self, pattern: &Pattern, at: &At) {
        let mut result = Shape::Unknown;
        let bound = self.repeat(pattern, at, pattern.on_max_iterations_exceeded, "MAX_ITERATIONS_EXCEEDED", |this| {
            // The first round reads the pattern's input and later ones the last output, so neither shape is certain.
            this.visible.bind(PREVIOUS, Shape::Unknown);
            match (&pattern.loop_agent_role, &pattern.steps) {
                (Some(role), None) => {
                    let implied = pattern.convergence_condition.as_deref().and_then(fields_to_ask_for);
                    this.role_step(role, pattern.task_class.as_ref(), &at.join("loop_agent_role"), &implied);
                }
                (None, Some(_)) if pattern.task_class.is_none() => {
                    let steps = this.list(&pattern.steps, at, "steps");
                    this.sequence(steps, &at.join("steps"), Place::LoopBody);
                }
                _ => {
                    let remedy = "give either `loop_agent_role`, with an optional `task_class`, or `steps`";
                    this.report.error(&at.join("steps"), Code::MissingKey, "the loop needs exactly one body", remedy);
                }
            }
            result = this.previous();
            this.assign(OUTPUT, Expr::name(PREVIOUS));
            this.visible.bind(OUTPUT, result.clone());
            let condition = this.report.require(&pattern.convergence_condition, at, "convergence_condition");
            condition.map_or_else(null, |condition| this.expr(condition, &at.join("convergence_condition")))
        });
        self.reveal(bound, result);
    }

    pub(super) fn reflect_and_revise(&mut self, pattern: &Pattern, at: &At) {
        let producer = self.report.require(&pattern.producer_agent_role, at, "producer_agent_role");
        let critic = self.report.require(&pattern.critic_agent_role, at, "critic_agent_role");
        let threshold = self.report.require(&pattern.quality_threshold, at, "quality_threshold");
        let notes_field = pattern.critique_output_field.as_deref();
        let notes_key = notes_field.unwrap_or("critique");
        let (input, input_shape) = (self.keep(Expr::name(PREVIOUS)), self.previous());
        let zero = self.composed("0", at);
        let (notes, round) = (self.keep(null()), self.keep(zero));
        let mut result = Shape::Unknown;
        let bound = self.repeat(pattern, at, pattern.on_threshold_not_met, "QUALITY_THRESHOLD_NOT_MET", |this| {
            let (Some(producer), Some(critic), Some(threshold)) = (producer, critic, threshold) else { return null() };
            let brief = format!(
                "{{input: {input}, candidate: {OUTPUT}, {}: {notes}, revision_round: {round}}}",
                quoted(notes_key)
            );
            this.assign_composed(PREVIOUS, &brief, at);
            let unknown = ["candidate", notes_key, "revision_round"].map(|key| (key, Shape::Unknown));
            this.visible.bind(PREVIOUS, Shape::fields(unknown.into_iter().chain([("input", input_shape.clone())])));
            this.role_step(producer, None, &at.join("producer_agent_role"), &None);
            this.check_critique_is_read(&at.join("producer_agent_role"), notes_key);
            result = this.previous();
            this.assign(OUTPUT, Expr::name(PREVIOUS));
            this.visible.bind(OUTPUT, result.clone());

            this.assign_composed(PREVIOUS, &format!("{{input: {input}, candidate: {OUTPUT}}}"), at);
            this.visible.bind(PREVIOUS, Shape::fields([("input", input_shape.clone()), ("candidate", result.clone())]));
            let metric = threshold.metric.as_str();
            let properties = json!({metric: {"type": "number"}, notes_key: {"type": "string"}});
            let implied = json!({"type": "object", "required": [metric, notes_key], "properties": properties});
            let critic = this.role_step(critic, None, &at.join("critic_agent_role"), &Some(implied));
            let critique = match notes_field {
                Some(field) => this.expr(&format!("`{critic}`[{}]", quoted(field)), &at.join("critique_output_field")),
                None => Expr::name(&critic),
            };
            this.assign(notes.as_name().unwrap_or_default(), critique);
            this.assign_composed(round.as_name().unwrap_or_default(), &format!("{round} + 1"), at);
            this.assign(PREVIOUS, Expr::name(OUTPUT));
            let is_met = format!("`{critic}`[{}] >= {}", quoted(metric), Value::from(threshold.minimum));
            this.expr(&is_met, &at.join("quality_threshold").join("metric"))
        });
        self.reveal(bound, result);
    }

    fn assign_composed(&mut self, name: &str, source: &str, at: &At) {
        let value = self.composed(source, at);
        self.assign(name, value);
    }

    fn check_critique_is_read(&mut self, at: &At, notes_key: &str) {
        let Some(Kind::Step(producer)) = self.nodes.last().map(|node| &node.kind) else { return };
        let has_prompt = Step::agent(producer).is_some_and(|agent| agent.prompt.is_some());
        if has_prompt && !producer.names_read().contains(PREVIOUS) {
            let remedy = format!("read `previous.{notes_key}` in it, or remove the prompt");
            self.report.warning(at, Code::NoEffect, "the producer's prompt never shows it the critique", remedy);
        }
    }

    /// Adds a loop around `body`, which returns the condition that ends it. Returns the names that the body binds.
    fn repeat(
        &mut self,
        pattern: &Pattern,
        at: &At,
        on_limit: Option<OnLimit>,
        limit_code: &str,
        body: impl FnOnce(&mut Self) -> Expr,
    ) -> Vec<(String, Shape)> {
        if pattern.max_iterations.is_none() {
            let message = "the loop has no `max_iterations`, so it might never end";
            self.report.error(&at.join("max_iterations"), Code::UnboundedLoop, message, "add `max_iterations`");
        }
        let max_rounds = pattern.max_iterations.map_or(1, |rounds| rounds.get());
        self.at_most(Some(max_rounds.into()), MAX_ROUNDS, at, "max_iterations");
        let outer_output = self.visible.get(OUTPUT).map(|_| self.keep(Expr::name(OUTPUT)));
        self.assign(OUTPUT, null());
        self.add(Kind::Loop);
        let bound = self.apart(|this| {
            this.visible.bind(OUTPUT, Shape::Unknown);
            let repeat = Repeat {
                body: this.next_id(),
                until: body(this),
                max_rounds,
                interval_ms: pattern.interval_ms.unwrap_or_default(),
                on_limit: match on_limit {
                    None | Some(OnLimit::Abort) => Fallback::Abort,
                    Some(OnLimit::Escalate) => Fallback::Escalate,
                    Some(OnLimit::AcceptLast) => Fallback::Accept,
                },
                limit_code: limit_code.to_owned(),
            };
            this.add(Kind::Repeat(repeat));
        });
        if on_limit == Some(OnLimit::Escalate) {
            self.review_if_escalated();
        }
        if let Some(outer_output) = outer_output {
            self.assign(OUTPUT, outer_output);
        }
        bound
    }
}

/// A model cannot meet a condition on fields that it was never told of.
fn fields_to_ask_for(condition: &str) -> Option<Value> {
    let first_field = |read: Read| read.fields.into_iter().next().filter(|_| read.name == OUTPUT);
    let fields = Expr::parse(condition).ok()?.reads().into_iter().filter_map(first_field);
    let properties: Map<String, Value> = fields.map(|field| (field, json!({}))).collect();
    let description = format!("The work ends when this holds of your answer, called `output`: {condition}");
    (!properties.is_empty()).then(|| json!({"type": "object", "description": description, "properties": properties}))
}
