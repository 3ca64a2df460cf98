//! Taking secrets out of what a tool gives back, however it spells them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::escapes::{Escaping, before_open_escape};

const MARK: &str = "[secret]";
/// Anything shorter would be found in most replies.
const SHORTEST_SECRET_BYTES: usize = 4;
/// Escapes inside one another, as in a URL inside JSON inside JSON.
const MOST_LAYERS: usize = 4;
const QUOTED_CHARACTERS: usize = 300;

#[derive(Default)]
pub(crate) struct Redactor {
    /// It matches each spelling of each secret.
    spellings: Option<Regex>,
    /// The same, for finding those that a text has begun.
    sorted: BTreeSet<Vec<u8>>,
    longest_bytes: usize,
}

/// Base64 takes three bytes at a time, so what a secret becomes depends on how many bytes come before it.
fn in_base64(secret: &str) -> Vec<String> {
    let mut spellings = Vec::new();
    for bytes_before in 0..3_usize {
        let shifted = " ".repeat(bytes_before) + secret;
        let encoded = BASE64_STANDARD.encode(&shifted);
        // The characters at each edge hold bits of the secret's neighbours too.
        let start = (bytes_before * 8).div_ceil(6);
        let end = shifted.len() * 8 / 6;
        let amid_other_bytes = &encoded[start..end];
        let at_the_end = &encoded[start..];
        for spelling in [amid_other_bytes, at_the_end, at_the_end.trim_end_matches('=')] {
            spellings.push(spelling.to_owned());
            spellings.push(spelling.replace('+', "-").replace('/', "_"));
        }
    }
    spellings
}

/// The spellings that undoing escapes does not lead back from.
fn spellings(secret: &str) -> Vec<String> {
    let in_a_form = secret.replace(' ', "+");
    let mut spellings = vec![secret.to_owned(), in_a_form, hex::encode(secret), hex::encode_upper(secret)];
    spellings.extend(in_base64(secret));
    // OAuth encodes a client's secret for a URL before it goes into Basic authentication.
    spellings.extend(in_base64(&super::http::encoded(secret)));
    spellings
}

/// In order, with those that overlap made one.
fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start < last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

fn find(spellings: &Regex, text: &[u8], layers_left: usize) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(it) = spellings.find_at(text, from) {
        found.push(it.range());
        // One secret may begin inside another.
        from = it.start() + 1;
    }
    if layers_left > 0 {
        for escaping in Escaping::ALL {
            if let Some(decoded) = escaping.decode(text) {
                found.extend(escaping.origins(text, &find(spellings, &decoded, layers_left - 1)));
            }
        }
    }
    merged(found)
}

fn cut_short(text: &str) -> String {
    text.trim().chars().take(QUOTED_CHARACTERS).collect()
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        // A value that was read from a file often ends in a line break, which a reply would not repeat.
        let secrets = secrets.into_iter().map(str::trim).filter(|secret| secret.len() >= SHORTEST_SECRET_BYTES);
        let longest_first: BTreeSet<_> = secrets.flat_map(spellings).map(|it| (Reverse(it.len()), it)).collect();
        if longest_first.is_empty() {
            return Self::default();
        }
        let literals: Vec<String> = longest_first.iter().map(|(_, spelling)| regex::escape(spelling)).collect();
        let pattern = RegexBuilder::new(&literals.join("|")).size_limit(usize::MAX).build();
        Self {
            spellings: Some(pattern.unwrap_or_else(|_| unreachable!("it holds only literals"))),
            longest_bytes: longest_first.first().map_or(0, |(_, spelling)| spelling.len()),
            sorted: longest_first.into_iter().map(|(_, spelling)| spelling.into_bytes()).collect(),
        }
    }

    fn begins_a_spelling(&self, text: &[u8]) -> bool {
        let from_there = (Bound::Included(text), Bound::Unbounded);
        self.sorted.range::<[u8], _>(from_there).next().is_some_and(|spelling| spelling.starts_with(text))
    }

    /// Where the longest ending starts that more text could make a secret of. Without one, it is the text's length.
    fn start_of_unfinished(&self, text: &[u8], layers_left: usize) -> usize {
        let mut starts = text.len().saturating_sub(self.longest_bytes)..text.len();
        let mut earliest = starts.find(|start| self.begins_a_spelling(&text[*start..])).unwrap_or(text.len());
        if layers_left == 0 {
            return earliest;
        }
        for escaping in Escaping::ALL {
            let Some(decoded) = escaping.decode(text) else { continue };
            let unfinished = self.start_of_unfinished(&decoded, layers_left - 1)..decoded.len();
            if !unfinished.is_empty() {
                earliest = earliest.min(escaping.origins(text, &[unfinished])[0].start);
            }
        }
        earliest
    }

    /// How many bytes of a growing text are redacted the same whatever follows them.
    fn settled_length(&self, text: &str) -> usize {
        let Some(spellings) = &self.spellings else { return text.len() };
        let text = before_open_escape(text.as_bytes());
        let unfinished = self.start_of_unfinished(text, MOST_LAYERS);
        let cut_in_two = find(spellings, text, MOST_LAYERS).into_iter().find(|secret| secret.contains(&unfinished));
        cut_in_two.map_or(unfinished, |secret| secret.start)
    }

    /// For text that comes in pieces. It gives what can be passed on, and leaves in `held` what may begin a secret.
    pub fn take_settled(&self, held: &mut String) -> String {
        let settled: String = held.drain(..self.settled_length(held)).collect();
        self.text(&settled).into_owned()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(spellings) = &self.spellings else { return text.into() };
        let found = find(spellings, text.as_bytes(), MOST_LAYERS);
        if found.is_empty() {
            return text.into();
        }
        let mut redacted = String::new();
        let mut kept_from = 0;
        for range in found {
            redacted += &text[kept_from..range.start];
            redacted += MARK;
            kept_from = range.end;
        }
        redacted += &text[kept_from..];
        redacted.into()
    }

    /// For an error's message. It is cut short only after it is redacted, or the start of a secret would be left.
    pub fn quote(&self, text: &str) -> String {
        cut_short(&self.text(text))
    }

    pub fn quote_last_line(&self, text: &str) -> String {
        cut_short(self.text(text).trim().lines().last().unwrap_or_default())
    }

    fn value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Number(number) => match self.text(&number.to_string()) {
                Cow::Owned(redacted) => redacted.into(),
                Cow::Borrowed(_) => number.into(),
            },
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.text(&key).into_owned(), self.value(field))).collect()
            }
            Value::Null | Value::Bool(_) => value,
        }
    }

    /// It works on a thread of its own, since a large reply would hold up the worker's heartbeats.
    pub async fn output(self: &Arc<Self>, output: Value) -> Value {
        if self.spellings.is_none() {
            return output;
        }
        let redactor = self.clone();
        match tokio::task::spawn_blocking(move || redactor.value(output)).await {
            Ok(redacted) => redacted,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;
    use serde_json::json;

    use super::*;

    const SECRET: &str = "sk/Ab+Cd é&😀?>~";

    fn in_pieces<'a>(redactor: &Redactor, pieces: impl IntoIterator<Item = &'a str>) -> String {
        let mut passed_on = String::new();
        let mut held = String::new();
        for piece in pieces {
            held += piece;
            passed_on += &redactor.take_settled(&mut held);
        }
        passed_on + &redactor.text(&held)
    }

    #[test]
    fn only_what_may_begin_a_secret_is_held_back() {
        let redactor = Redactor::new([SECRET]);
        for (text, passed_on) in [
            ("Looking it up…\n", "Looking it up…\n"),
            ("50% done.", "50% done."),
            ("It is sk/A", "It is "),
            ("It is sk%2FAb%2", "It is "),
            ("It is sk/A!", "It is sk/A!"),
        ] {
            assert_eq!(redactor.take_settled(&mut text.to_owned()), passed_on);
        }
    }

    #[test]
    fn a_secret_is_found_in_each_spelling_and_the_text_around_it_is_kept() {
        let redactor = Redactor::new([SECRET]);
        let base64 = BASE64_STANDARD.encode(SECRET);
        for spelling in [
            SECRET,
            r"sk\/Ab\u002BCd \u00e9\u0026\ud83d\uDE00?\u003e~",
            r"sk\\\/Ab\\u002bCd é&😀?>~",
            r"sk/Ab+Cd \xc3\xa9&\xf0\x9f\x98\x80?>~",
            "sk%2FAb%2BCd%20%C3%A9%26%F0%9F%98%80%3F%3E~",
            "sk%2fAb%2bCd+%c3%a9%26%f0%9f%98%80%3f%3e%7e",
            "sk%252FAb%252BCd%2Bé%2526😀?>~",
            "sk&#x2F;Ab&#043;Cd &#233;&amp;&#X1f600;?&gt;~",
            r"sk&sol;Ab&plus;Cd é\u0026amp;😀?\u0026gt;~",
            "sk%2\nFAb\\u00\r\n2BCd é&#3\n8;😀?>~",
            &hex::encode(SECRET),
            &hex::encode_upper(SECRET),
            &base64,
            &super::super::http::encoded(&base64),
            &format!("{}\r\n{}", &base64[..10], &base64[10..]),
            &BASE64_URL_SAFE_NO_PAD.encode(SECRET),
        ] {
            let text = format!("é\\n %41 &lt;\n{spelling}\n100% \\u12 &#; \\");
            let redacted = "é\\n %41 &lt;\n[secret]\n100% \\u12 &#; \\";
            assert_eq!(redactor.text(&text), redacted, "{spelling}");
            assert_eq!(in_pieces(&redactor, text.split_inclusive(|_| true)), redacted, "{spelling}");
            for (cut, _) in text.char_indices() {
                assert_eq!(in_pieces(&redactor, [&text[..cut], &text[cut..]]), redacted, "{spelling}, cut at {cut}");
            }
        }
    }

    #[test]
    fn base64_is_found_at_any_alignment() {
        let redactor = Redactor::new([SECRET]);
        for before in ["a:", "ab:", "abc:"] {
            for after in ["", "x", "xy"] {
                let plain = format!("{before}{SECRET}{after}");
                for encoded in [BASE64_STANDARD.encode(&plain), BASE64_URL_SAFE_NO_PAD.encode(&plain)] {
                    let redacted = redactor.text(&encoded);
                    let (head, tail) = redacted.split_once(MARK).unwrap();
                    assert!(head.len() <= 6 && tail.len() <= 6, "{redacted}");
                }
            }
        }
    }

    #[test]
    fn secrets_that_overlap_or_look_like_escapes_are_removed_whole() {
        let redactor = Redactor::new(["abcdef", "defghi", "abcd", "p%41\\n/x\n", "ab"]);
        let text = r"abcdefghi, p%41\\n\/x, ab";
        assert_eq!(redactor.text(text), "[secret], [secret], ab");
        assert_eq!(in_pieces(&redactor, text.split_inclusive(|_| true)), "[secret], [secret], ab");
    }

    #[test]
    fn keys_numbers_and_quotes_are_redacted() {
        let redactor = Redactor::new(["s3cret", "4711081"]);
        let reply = json!({"s3cret": [4711081, 5, "a s3cret"], "ok": true});
        assert_eq!(redactor.value(reply), json!({"[secret]": ["[secret]", 5, "a [secret]"], "ok": true}));
        let filler = "x".repeat(QUOTED_CHARACTERS - 3);
        assert_eq!(redactor.quote(&format!("{filler}s3cret")), format!("{filler}[se"));
    }
}
