//! Tokens, calls and cost, summed by some dimensions.

use quorate_runtime::{Result, Runtime};
use quorate_wire::{Dimension, UsageQuestion, UsageRow, from_millionths};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

pub struct UsageReport {
    by: Vec<Dimension>,
    rows: Vec<UsageRow>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = UsageReport)]
pub struct ShownReport {
    by: Vec<String>,
    /// One for each combination of values. It has a field for each name in `by`, and those of `total`.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
    total: UsageSums,
}

#[derive(Serialize, ToSchema)]
struct UsageSums {
    /// Those whose tokens are known.
    calls: u64,
    input_tokens: u64,
    cached_input_tokens: u64,
    output_tokens: u64,
    cost: f64,
    /// Those that were lost or are under way.
    unknown_calls: u64,
    unknown_tokens_at_most: u64,
    unknown_cost_at_most: f64,
    /// Those of either kind to models without prices, which are in neither cost.
    unpriced_calls: u64,
}

impl UsageSums {
    fn of(row: &UsageRow) -> Self {
        Self {
            calls: row.calls,
            input_tokens: row.input_tokens,
            cached_input_tokens: row.cached_input_tokens,
            output_tokens: row.output_tokens,
            cost: from_millionths(row.cost),
            unknown_calls: row.unknown_calls,
            unknown_tokens_at_most: row.most_unknown_tokens,
            unknown_cost_at_most: from_millionths(row.most_unknown_cost),
            unpriced_calls: row.unpriced_calls,
        }
    }
}

impl UsageReport {
    pub async fn read(runtime: &Runtime, by: Vec<Dimension>, filter: UsageQuestion) -> Result<Self> {
        let question = UsageQuestion { by: by.iter().map(Dimension::to_string).collect(), ..filter };
        Ok(Self { by, rows: runtime.archive.usage(question).await? })
    }

    fn fields(&self, row: &UsageRow) -> Map<String, Value> {
        let value = |index: usize| json!(row.values.get(index).filter(|value| !value.is_empty()));
        let values = self.by.iter().enumerate().map(|(index, dimension)| (dimension.to_string(), value(index)));
        let Value::Object(sums) = json!(UsageSums::of(row)) else { unreachable!("it is a struct") };
        values.chain(sums).collect()
    }

    pub fn shown(&self) -> ShownReport {
        let mut total = UsageRow::default();
        self.rows.iter().for_each(|row| total.add(row));
        ShownReport {
            by: self.by.iter().map(Dimension::to_string).collect(),
            rows: self.rows.iter().map(|row| self.fields(row)).collect(),
            total: UsageSums::of(&total),
        }
    }

    /// With no rows, it still has its header.
    pub fn as_csv(&self) -> String {
        let mut bytes = Vec::new();
        let columns = self.fields(&UsageRow::default());
        let rows = self.rows.iter().map(|row| Ok(self.fields(row).into()));
        quorate_data::write_table(&mut bytes, &columns, rows).expect("memory takes any write");
        String::from_utf8(bytes).expect("every cell is text")
    }
}
