//! `quorate`, with one more function. `own_worker serve worker` offers it to a fleet, and `own_worker run` to one run.

use quorate::{Call, Program, StepError};

#[derive(serde::Deserialize)]
struct Text {
    text: String,
}

async fn count_words(call: Call<Text>) -> Result<usize, StepError> {
    match call.input.text.split_whitespace().count() {
        0 => Err(StepError::new("NO_WORDS", "the text is blank")),
        count => Ok(count),
    }
}

fn main() -> std::process::ExitCode {
    Program::new().function("count_words", count_words).main()
}
