//! Changing one text in a YAML or JSON file, and leaving its comments and layout as they are.

use serde_json::Value;

use crate::Source;
use crate::source::At;

impl Source {
    /// The file with `key` of the map at `path` set to the text. `None` if there is no such map, or an alias shares it.
    ///
    /// The parser says where a key starts, but not where its value ends. So each place at which one can end is tried,
    /// and the result is read back.
    pub fn with_text(&self, path: &[&str], key: &str, text: &str) -> Option<Source> {
        let at = path.iter().fold(At::default(), |at, key| at.join(key));
        let mut wanted = self.parse::<Value>().ok()?;
        let map = wanted.pointer_mut(&at.0)?.as_object_mut()?;
        let is_new = !map.contains_key(key);
        let start = self.offset_of(&at.join(if is_new { map.keys().next()? } else { key }))?;
        map.insert(key.to_owned(), text.into());

        let (before, rest) = self.text().split_at(start);
        let newline = if self.text().contains("\r\n") { "\r\n" } else { "\n" };
        let indent = " ".repeat(before.rsplit('\n').next()?.chars().count());
        let name = if rest.starts_with('"') { Value::from(key).to_string() } else { key.to_owned() };
        let lines: String =
            text.lines().map(|line| format!("{newline}{}", format!("{indent}  {line}").trim_end())).collect();
        let block = format!("{name}: {}{lines}", if text.ends_with('\n') { "|" } else { "|-" });
        let spellings =
            text.contains('\n').then_some(block).into_iter().chain([format!("{name}: {}", Value::from(text))]);
        let tails: Vec<String> = match is_new {
            true => vec![format!("{newline}{indent}{rest}"), format!(", {rest}")],
            false => {
                let ends =
                    rest.char_indices().filter(|(at, it)| ",}\r\n".contains(*it) || rest[*at..].starts_with(" #"));
                let in_value = text_length(&self.parse::<Value>().ok()?, &at.join(key));
                ends.map(|(at, _)| at)
                    .take(3 * in_value + 8)
                    .map(|at| rest[at..].to_owned())
                    .chain([String::new()])
                    .collect()
            }
        };
        let candidates = spellings.flat_map(|entry| tails.iter().map(move |tail| format!("{before}{entry}{tail}")));
        candidates
            .map(|text| Source::new(self.name(), text))
            .find(|it| it.parse::<Value>().is_ok_and(|read| read == wanted))
    }
}

fn text_length(document: &Value, at: &At) -> usize {
    document.pointer(&at.0).and_then(Value::as_str).map_or(0, str::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_text_changes_however_the_file_is_written() {
        for (old, text, new) in [
            ("r:\n  p: old, really # why\n  q: 1\n", "a: b", "r:\n  p: \"a: b\" # why\n  q: 1\n"),
            ("r:\n  p: >-\n    old\n    text\n\nq: 1\n", "a\nb", "r:\n  p: |-\n    a\n    b\n\nq: 1\n"),
            ("r: {p: 'x, y}', q: 1}", "a\nb", "r: {p: \"a\\nb\", q: 1}"),
            ("{\"r\": {\"p\": \"é\"}}", "a", "{\"r\": {\"p\": \"a\"}}"),
            ("r:\r\n  q: 1\r\n", "a", "r:\r\n  p: \"a\"\r\n  q: 1\r\n"),
            ("r: {q: 1}", "a", "r: {p: \"a\", q: 1}"),
        ] {
            assert_eq!(Source::new("", old).with_text(&["r"], "p", text).unwrap().text(), new);
        }
        assert!(Source::new("", "r: &shared {p: a}\ns: *shared\n").with_text(&["r"], "p", "b").is_none());
    }
}
