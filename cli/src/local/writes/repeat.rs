//! What a command does with a record that an earlier command sent writes for. Nothing here does I/O.

use quorate_wire::RunId;

use super::claims::RecordClaim;

/// How far a kept run and its children got.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Completion {
    Finished,
    Unfinished,
    /// It is unfinished, and a write may or may not have been made.
    InDoubt,
}

/// The latest run of a record that sent a real write.
#[derive(Clone, Debug)]
pub struct Earlier {
    pub name: RunId,
    pub input_name: RunId,
    pub run: RunId,
    /// The name of the command that ran it.
    pub command: String,
    pub progress: Completion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    /// Nothing runs, and the earlier outcome is the record's.
    Show,
    /// A replay inherits the earlier run's steps and writes. Its input may have been corrected.
    GoOn,
    /// A new run inherits nothing.
    Afresh,
    /// The key has finished with another input.
    Conflict,
}

pub fn repeat(claim: &RecordClaim, earlier: &Earlier, fresh: bool) -> Repeat {
    match earlier.progress {
        _ if fresh => Repeat::Afresh,
        Completion::Unfinished | Completion::InDoubt => Repeat::GoOn,
        Completion::Finished if earlier.input_name == claim.input_name => Repeat::Show,
        Completion::Finished => Repeat::Conflict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fresh_starts_a_record_over() {
        let id = |name| RunId::derive("test", "", name);
        let claim = RecordClaim { name: id("key"), input_name: id("same"), first_run: id("key") };
        for (progress, input, wanted) in [
            (Completion::Finished, "same", Repeat::Show),
            (Completion::Finished, "other", Repeat::Conflict),
            (Completion::Unfinished, "same", Repeat::GoOn),
            (Completion::Unfinished, "other", Repeat::GoOn),
            (Completion::InDoubt, "same", Repeat::GoOn),
        ] {
            let earlier =
                Earlier { name: id("key"), input_name: id(input), run: id("key"), command: String::new(), progress };
            assert_eq!(repeat(&claim, &earlier, false), wanted, "{progress:?} with {input} input");
            assert_eq!(repeat(&claim, &earlier, true), Repeat::Afresh);
        }
    }
}
