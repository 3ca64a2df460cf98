//! How usage is shown, and what it can be summed by.

use serde::{Serialize, Serializer};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::{TENANT, Usage, UsageRow, from_millionths};

const MOST_DIMENSIONS: usize = 8;

#[derive(Serialize, ToSchema)]
struct ShownUsage {
    input_tokens: u64,
    output_tokens: u64,
    model_calls: u64,
    /// Of the calls to models that have prices, in the unit of those. Absent if none has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    cost: Option<f64>,
    /// Those among `model_calls` that may have been billed, and whose tokens and cost are not counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    calls_with_unknown_tokens: Option<u64>,
    /// Those among `input_tokens` that were read from a provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    cached_input_tokens: Option<u64>,
    /// Those among `input_tokens` that were written to a provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    cache_write_tokens: Option<u64>,
    /// Those among `output_tokens` that were thoughts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reasoning_tokens: Option<u64>,
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let shown = ShownUsage {
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
            model_calls: self.model_calls,
            cost: self.cost.map(from_millionths),
            calls_with_unknown_tokens: self.calls_with_unknown_tokens,
            cached_input_tokens: self.cached_input_tokens,
            cache_write_tokens: self.cache_write_tokens,
            reasoning_tokens: self.reasoning_tokens,
        };
        shown.serialize(out)
    }
}

impl PartialSchema for Usage {
    fn schema() -> RefOr<Schema> {
        ShownUsage::schema()
    }
}

impl ToSchema for Usage {}

#[derive(Clone, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Dimension {
    Workflow,
    /// The workflow that was triggered, so that children count with their parents.
    Root,
    Version,
    Model,
    Step,
    Day,
    Tenant,
    #[strum(to_string = "label:{0}")]
    Label(String),
}

impl Dimension {
    fn parse(name: &str) -> Result<Self, String> {
        match name.trim().strip_prefix("label:") {
            Some(TENANT) => Ok(Self::Tenant),
            Some(label) if quorate_plan::is_name(label) => Ok(Self::Label(label.to_owned())),
            Some(_) => Err("a label's name is letters, digits, `-` and `_`".to_owned()),
            None => name.trim().to_lowercase().parse().map_err(|_| {
                "usage is summed by workflow, root, version, model, step, day, tenant or label:NAME".to_owned()
            }),
        }
    }

    /// Repeats are left out.
    pub fn parse_all<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Self>, String> {
        let mut dimensions = Vec::new();
        for name in names {
            let dimension = Self::parse(name)?;
            if !dimensions.contains(&dimension) {
                dimensions.push(dimension);
            }
            if dimensions.len() > MOST_DIMENSIONS {
                return Err(format!("usage is summed by at most {MOST_DIMENSIONS} things at once"));
            }
        }
        Ok(dimensions)
    }
}

impl UsageRow {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.input_tokens += other.input_tokens;
        self.cached_input_tokens += other.cached_input_tokens;
        self.output_tokens += other.output_tokens;
        self.cost += other.cost;
        self.unknown_calls += other.unknown_calls;
        self.most_unknown_tokens += other.most_unknown_tokens;
        self.most_unknown_cost += other.most_unknown_cost;
        self.unpriced_calls += other.unpriced_calls;
    }
}
