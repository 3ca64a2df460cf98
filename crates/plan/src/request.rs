//! What a step asks for, apart from the values that it is given. Queues, retries and timeouts are no part of it.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::Value;

use crate::{PREVIOUS, Step};

#[derive(Debug)]
pub struct Request {
    /// Stored fingerprints are made of this text, so it must not change between releases.
    pub definition: String,
    /// Of the values that it can see.
    pub names: BTreeSet<String>,
}

/// Every result needs its step's request, and writing one out copies all its prompts and schemas.
#[derive(Debug, Default)]
pub struct KnownRequest(OnceLock<Request>);

/// A step that is in use is shared, so one that is changed is a copy, and must work out its own.
impl Clone for KnownRequest {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Step {
    pub fn request(&self) -> &Request {
        self.known_request.0.get_or_init(|| {
            let mut definition = serde_json::to_value(&self.action).unwrap_or_default();
            if let Some(agent) = definition.get_mut("agent").and_then(Value::as_object_mut) {
                // An agent's version follows its contract's by default, and says nothing of what it is asked.
                agent.retain(|key, value| {
                    !value.is_null() && !["version", "latency_budget_ms", "streams"].contains(&&**key)
                });
            }
            let mut names = self.names_read();
            names.extend(self.sees_input().then(|| PREVIOUS.to_owned()));
            Request { definition: definition.to_string(), names }
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Action, RetryPolicy, Step};

    #[test]
    fn a_changed_copy_of_a_step_has_a_request_of_its_own() {
        let scripted = |output: u32| Action::Scripted { output: output.into(), failing_attempts: 0 };
        let step = Step::new("a".into(), scripted(1), "queue".into(), RetryPolicy::default());
        assert_eq!(step.request().definition, r#"{"scripted":{"output":1,"failing_attempts":0}}"#);
        let changed = Step { action: scripted(2), ..step.clone() };
        assert_eq!(changed.request().definition, r#"{"scripted":{"output":2,"failing_attempts":0}}"#);
    }
}
