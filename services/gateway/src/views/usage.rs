//! Tokens, calls and cost, summed by some dimensions.

use quorate_runtime::{Result, Runtime};
use quorate_wire::{Dimension, UsageQuestion, UsageRow, from_millionths};
use serde_json::{Map, Value, json};

pub struct UsageReport {
    pub by: Vec<Dimension>,
    pub rows: Vec<UsageRow>,
}

pub fn sums(row: &UsageRow) -> Map<String, Value> {
    let sums = [
        ("calls", json!(row.calls)),
        ("input_tokens", json!(row.input_tokens)),
        ("cached_input_tokens", json!(row.cached_input_tokens)),
        ("output_tokens", json!(row.output_tokens)),
        ("cost", json!(from_millionths(row.cost))),
        ("unknown_calls", json!(row.unknown_calls)),
        ("unknown_tokens_at_most", json!(row.most_unknown_tokens)),
        ("unknown_cost_at_most", json!(from_millionths(row.most_unknown_cost))),
        ("unpriced_calls", json!(row.unpriced_calls)),
    ];
    sums.into_iter().map(|(name, sum)| (name.to_owned(), sum)).collect()
}

impl UsageReport {
    pub async fn read(runtime: &Runtime, by: Vec<Dimension>, filter: UsageQuestion) -> Result<Self> {
        let question = UsageQuestion { by: by.iter().map(Dimension::to_string).collect(), ..filter };
        Ok(Self { by, rows: runtime.archive.usage(question).await? })
    }

    pub fn total(&self) -> UsageRow {
        let mut total = UsageRow::default();
        self.rows.iter().for_each(|row| total.add(row));
        total
    }

    fn fields(&self, row: &UsageRow) -> Map<String, Value> {
        let value = |index: usize| json!(row.values.get(index).filter(|value| !value.is_empty()));
        let values = self.by.iter().enumerate().map(|(index, dimension)| (dimension.to_string(), value(index)));
        values.chain(sums(row)).collect()
    }

    pub fn as_json(&self) -> Vec<Value> {
        self.rows.iter().map(|row| self.fields(row).into()).collect()
    }

    /// With no rows, it still has its header.
    pub fn as_csv(&self) -> String {
        let mut bytes = Vec::new();
        let columns = self.fields(&UsageRow::default());
        quorate_data::write_table(&mut bytes, &columns, self.as_json().into_iter().map(Ok))
            .expect("memory takes any write");
        String::from_utf8(bytes).expect("every cell is text")
    }
}
