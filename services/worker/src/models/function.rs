//! Asking a role that is a function, and taking what it reports while it works.

use quorate_agents::{CallContext, Reply, Report, ReportedCall};
use quorate_flow::budget::Amount;
use quorate_flow::transcript::Purpose;
use quorate_flow::verdict_key;
use quorate_plan::{Agent, Names};
use quorate_runtime::TextWriter;
use quorate_wire::{Usage, to_millionths};

use super::ModelCalls;
use super::transcript::Transcript;
use crate::step::Stop;

/// What usage calls the model of a report that names none.
const UNNAMED_MODEL: &str = "function";
const LONGEST_MODEL_NAME: usize = 200;
const DEAREST_CALL: f64 = 1e6;

impl ModelCalls<'_> {
    /// Its calls are known only once they are made. So they can overrun a budget, which then refuses whatever comes next.
    pub(super) async fn ask_function(
        &self,
        function: &str,
        agent: &Agent,
        names: &dyn Names,
        purpose: Purpose,
        writer: Option<TextWriter>,
    ) -> Result<Reply, Stop> {
        let context = self.context;
        let mut spent = Amount::ONE_INVOCATION;
        let reserved = self.budgets.reserve(spent).await?;
        reserved.owe(spent);
        let call = CallContext {
            key: None,
            correlation_id: context.run().correlation_id.clone(),
            traceparent: context.run().traceparent_within(&verdict_key(context.plan, context.token)?),
        };
        let (reports, mut unread) = tokio::sync::mpsc::unbounded_channel();
        let answering = async { Ok(self.functions.ask_function(function, agent, names, call, reports).await) };
        let listening = async {
            while let Some(report) = unread.recv().await {
                match report {
                    Report::Text(text) => writer.iter().for_each(|writer| writer.push(&text)),
                    Report::Usage(call) => {
                        let (model, usage) = self.usage_of(call);
                        context.progress().usage += usage;
                        spent.tokens += usage.input_tokens + usage.output_tokens;
                        spent.cost += usage.cost();
                        reserved.owe(spent);
                        Transcript { context }.add_reported_call(purpose, model, usage).await?;
                    }
                }
            }
            Ok::<_, Stop>(())
        };
        let (answer, ()) = tokio::try_join!(answering, listening)?;
        reserved.settle().await?;
        Ok(answer.into())
    }

    /// Without a cost of its own, it has the prices of the model that the settings know by that name.
    fn usage_of(&self, ReportedCall { model, input_tokens, output_tokens, cost }: ReportedCall) -> (String, Usage) {
        let known = model.as_deref().and_then(|name| self.models.get(name));
        let mut usage = Usage {
            input_tokens: input_tokens.into(),
            output_tokens: output_tokens.into(),
            model_calls: 1,
            ..Usage::default()
        };
        let given = cost.map(|cost| to_millionths(cost.clamp(0.0, DEAREST_CALL)));
        usage.cost = given.or_else(|| known?.cost(usage));
        let name = known.map(|known| &*known.settings.model).or(model.as_deref()).unwrap_or(UNNAMED_MODEL);
        (name.chars().filter(|it| !it.is_control()).take(LONGEST_MODEL_NAME).collect(), usage)
    }
}
