//! What a command does with a record that an earlier command sent writes for. Nothing here does I/O.

use quorate_wire::RunId;

use super::claims::Claim;

/// How far a kept run and its children got.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Progress {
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
    pub progress: Progress,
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

pub fn repeat(claim: &Claim, earlier: &Earlier, fresh: bool) -> Repeat {
    match earlier.progress {
        _ if fresh => Repeat::Afresh,
        Progress::Unfinished | Progress::InDoubt => Repeat::GoOn,
        Progress::Finished if earlier.input_name == claim.input_name => Repeat::Show,
        Progress::Finished => Repeat::Conflict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fresh_starts_a_record_over() {
        let id = |name| RunId::derive("test", "", name);
        let claim = Claim { name: id("key"), input_name: id("same"), first_run: id("key") };
        for (progress, input, wanted) in [
            (Progress::Finished, "same", Repeat::Show),
            (Progress::Finished, "other", Repeat::Conflict),
            (Progress::Unfinished, "same", Repeat::GoOn),
            (Progress::Unfinished, "other", Repeat::GoOn),
            (Progress::InDoubt, "same", Repeat::GoOn),
        ] {
            let earlier =
                Earlier { name: id("key"), input_name: id(input), run: id("key"), command: String::new(), progress };
            assert_eq!(repeat(&claim, &earlier, false), wanted, "{progress:?} with {input} input");
            assert_eq!(repeat(&claim, &earlier, true), Repeat::Afresh);
        }
    }
}
