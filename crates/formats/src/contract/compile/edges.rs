//! Values on their way into a schema: a step's input and output, and a tool's arguments.

use quorate_plan::{ARGUMENTS, Kind, OutputContract, PREVIOUS, Read, Types};
use serde_json::{Map, Value};

use super::Compiler;
use crate::build::Build;
use crate::contract::shape::Shape;
use crate::contract::shorthand;
use crate::contract::syntax::Task;
use crate::source::At;

impl Compiler<'_, '_> {
    /// Holds `previous` to a schema: now, as far as its shape is known, and in the run. An error in the run calls it
    /// `name`, and a fault of the contract `short_name`.
    pub(super) fn check_edge(&mut self, written: &Option<Map<String, Value>>, at: &At, name: String, short_name: &str) {
        let Some(schema) = written.as_ref().and_then(|written| shorthand::schema(written, at, self.report)) else {
            return;
        };
        let required = schema.json()["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let reads: Vec<Read> =
            required.map(|field| Read { name: PREVIOUS.to_owned(), fields: vec![field.to_owned()] }).collect();
        if self.visible.check(&reads, at, self.report) {
            self.check_fit(&self.previous(), short_name, &schema, at);
        }
        self.visible.bind(PREVIOUS, Shape::of(Some(&schema)));
        self.add(Kind::Check { schema, name, code: "EDGE_INVALID".to_owned() });
    }

    /// If the step calls a tool, its input is the tool's arguments.
    pub(super) fn check_arguments(&mut self, task: &Task, at: &At) {
        let Some(tool) = task.function_ref.as_ref().and_then(|name| self.tools.get(name)).cloned() else { return };
        let at = at.join(if task.with.is_some() { "with" } else { "function_ref" });
        if let Some(schema) = &tool.input_schema {
            self.check_fit(&self.previous(), ARGUMENTS, schema, &at);
        }
        if task.callback.is_some() {
            self.check_type(&self.previous(), Types::OBJECT, "a job's input", &at);
        }
    }

    /// A misfit here would show only when a write has to be undone.
    pub(super) fn check_compensations(&mut self) {
        for tool in self.tools.clone().values() {
            let Some(undo) = &tool.compensation else { continue };
            let Some(schema) = self.tools.get(&undo.tool).and_then(|undoing| undoing.input_schema.clone()) else {
                continue;
            };
            let outside = std::mem::take(&mut self.visible);
            self.visible.bind(ARGUMENTS, Shape::of(tool.input_schema.as_ref()));
            self.visible.bind(OutputContract::RESULT, Shape::of(tool.output_schema.as_ref()));
            let given = self.shape_of(&undo.with);
            self.visible = outside;
            let at = At::default().join("tool_dependencies").join(&tool.name).join("compensation");
            self.check_fit(&given, ARGUMENTS, &schema, &at);
        }
    }
}
