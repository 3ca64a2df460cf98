//! Reasoning models that are served plainly write their thoughts before their answer, between tags. Some servers put the
//! opening tag into the prompt, so that only the closing one is seen.

use crate::TextSink;

const TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];
const LONGEST_TAG: usize = 11;

fn opens_thoughts(text: &str) -> bool {
    TAGS.iter().any(|(opening, _)| text.trim_start().starts_with(opening))
}

/// What follows the first closing tag from `from` on. One that follows a backtick is only being talked about.
fn after_closing_tag(text: &str, from: usize) -> Option<&str> {
    let starts = text[from..].match_indices(['<', '[']).map(|(index, _)| from + index);
    let mut unquoted = starts.filter(|start| !text[..*start].ends_with('`'));
    unquoted.find_map(|start| TAGS.iter().find_map(|(_, closing)| text[start..].strip_prefix(closing)))
}

/// Empty if the thoughts never end.
pub(crate) fn without_thoughts(text: &str) -> &str {
    let mut answer = after_closing_tag(text, 0).map_or(text, str::trim_start);
    while opens_thoughts(answer) {
        answer = after_closing_tag(answer, 0).unwrap_or_default().trim_start();
    }
    answer
}

/// Passes on the text of a stream, less its thoughts.
pub(crate) struct ThoughtFilter<'a> {
    sink: &'a dyn TextSink,
    /// All since the last thoughts ended.
    text: String,
    is_shown: bool,
    has_seen_thoughts: bool,
}

impl<'a> ThoughtFilter<'a> {
    pub fn new(sink: &'a dyn TextSink) -> Self {
        sink.restart();
        Self { sink, text: String::new(), is_shown: false, has_seen_thoughts: false }
    }

    pub fn push(&mut self, piece: &str) {
        let unsearched = self.text.floor_char_boundary(self.text.len().saturating_sub(LONGEST_TAG));
        self.text += if self.text.is_empty() { piece.trim_start() } else { piece };
        let is_answer = self.is_shown && self.has_seen_thoughts;
        if let Some(rest) = after_closing_tag(&self.text, unsearched).filter(|_| !is_answer) {
            let mut rest = rest.trim_start();
            while let Some(later) = after_closing_tag(rest, 0).filter(|_| opens_thoughts(rest)) {
                rest = later.trim_start();
            }
            self.text = rest.to_owned();
            self.has_seen_thoughts = true;
            if std::mem::take(&mut self.is_shown) {
                self.sink.restart();
            }
        }
        if self.is_shown {
            return self.sink.push(piece);
        }
        let may_open_thoughts = TAGS.iter().any(|(opening, _)| opening.starts_with(&self.text));
        if !may_open_thoughts && !opens_thoughts(&self.text) {
            self.is_shown = true;
            self.sink.push(&self.text);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// It writes `|` for each new start.
    impl TextSink for Mutex<String> {
        fn restart(&self) {
            self.push("|");
        }

        fn push(&self, text: &str) {
            *self.lock().unwrap() += text;
        }
    }

    #[test]
    fn thoughts_are_never_the_answer_however_the_text_is_cut() {
        for (written, answer, is_hidden) in [
            ("<think>secret</think>\n\nYes, é.", "Yes, é.", true),
            (" [THINK]secret[/THINK]<b>", "<b>", true),
            ("<think>secret</think><think>secret</think>Yes", "Yes", true),
            ("<think>secret, for ever", "", true),
            ("secret</think>Yes", "Yes", false),
            ("End with `</think>`.", "End with `</think>`.", true),
        ] {
            assert_eq!(without_thoughts(written), answer);
            let characters: Vec<char> = written.chars().collect();
            for size in 1..=characters.len() {
                let shown = Mutex::new(String::new());
                let mut filter = ThoughtFilter::new(&shown);
                characters.chunks(size).for_each(|piece| filter.push(&piece.iter().collect::<String>()));
                let shown = shown.lock().unwrap();
                assert_eq!(shown.rsplit('|').next(), Some(answer), "{written} in pieces of {size}");
                assert!(!is_hidden || !shown.contains("secret"), "{shown}");
            }
        }
    }
}
