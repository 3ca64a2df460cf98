//! Transcripts, against the calls that reached the models.

use std::collections::HashMap;

use quorate_flow::transcript::model_calls;
use serde_json::Value;

use super::{Checks, Promise};
use crate::world::Event;

impl Checks<'_> {
    /// Every call has its request, and every request can be put together again, whichever workers wrote its chain.
    pub(super) fn transcripts(&self) {
        let mut unrecorded = HashMap::<_, i64>::new();
        for entry in self.log {
            if let Event::Asked { site, .. } = &entry.event
                && !self.run(&site.run).0.omits_transcripts
            {
                *unrecorded.entry((&site.run, &site.step, site.attempt)).or_default() += 1;
            }
        }
        for (_, history) in &self.runs {
            let run = &history.admission.run.id;
            for call in model_calls(&history.records) {
                *unrecorded.entry((run, call.step, call.request.attempt)).or_default() -= 1;
                if !serde_json::from_str::<Value>(&call.body).is_ok_and(|body| body["model"].is_string()) {
                    self.fail(
                        Promise::History,
                        run,
                        format_args!("the request {} of {} is garbled", call.slot, call.step),
                    );
                }
            }
        }
        if let Some((run, step, _)) = unrecorded.into_iter().filter(|(_, calls)| *calls > 0).map(|(site, _)| site).min()
        {
            self.fail(Promise::History, run, format_args!("a call of {step} is in no transcript"));
        }
    }
}
