//! Reasoning models that are served plainly write their thoughts before their answer, between tags. Some servers put the
//! opening tag into the prompt, so that only the closing one is seen.

use crate::TextSink;

const TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];
/// The longest tag, and a space after it.
const LOOK_BACK: usize = 12;

fn opens_thoughts(text: &str) -> bool {
    TAGS.iter().any(|(opening, _)| text.trim_start().starts_with(opening))
}

/// Whether a tag between these texts is only being talked about: it is quoted, or stands in the middle of a sentence.
/// `None` while that depends on what is yet to come.
fn is_mention(before: &str, after: &str) -> Option<bool> {
    if before.ends_with('`') {
        return Some(true);
    }
    if opens_thoughts(before) {
        return Some(false);
    }
    if let Some(quote) = before.chars().next_back().filter(|it| ['"', '\''].contains(it)) {
        return after.chars().next().map(|next| next == quote);
    }
    if !before.strip_suffix(' ').is_some_and(|words| words.ends_with(char::is_alphabetic)) {
        return Some(false);
    }
    let next = after.strip_prefix(' ').unwrap_or(after).chars().next()?;
    Some(next.is_lowercase() || ".,;:?)".contains(next))
}

/// What follows the first closing tag from `from` on. `is_whole` says that no more text will come.
fn after_closing_tag(text: &str, from: usize, is_whole: bool) -> Option<&str> {
    text[from..].match_indices(['<', '[']).find_map(|(index, _)| {
        let (before, rest) = text.split_at(from + index);
        let after = TAGS.iter().find_map(|(_, closing)| rest.strip_prefix(closing))?;
        let closes = is_mention(before, after).map_or(is_whole, |is_mention| !is_mention);
        closes.then_some(after)
    })
}

/// Empty if the thoughts never end.
pub(crate) fn without_thoughts(text: &str) -> &str {
    let mut answer = after_closing_tag(text, 0, true).map_or(text, str::trim_start);
    while opens_thoughts(answer) {
        answer = after_closing_tag(answer, 0, true).unwrap_or_default().trim_start();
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
        let unsearched = self.text.floor_char_boundary(self.text.len().saturating_sub(LOOK_BACK));
        self.text += if self.text.is_empty() { piece.trim_start() } else { piece };
        let is_answer = self.is_shown && self.has_seen_thoughts;
        if let Some(rest) = after_closing_tag(&self.text, unsearched, false).filter(|_| !is_answer) {
            let mut rest = rest.trim_start();
            while let Some(later) = after_closing_tag(rest, 0, false).filter(|_| opens_thoughts(rest)) {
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
            ("The tag </think> ends thoughts.", "The tag </think> ends thoughts.", true),
            ("Split at '</think>'.", "Split at '</think>'.", true),
            ("a secret. </think> yes", "yes", false),
            ("a secret </think> {}", "{}", false),
            ("<think>a secret </think> yes", "yes", true),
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
