//! Images and PDFs. In a run they are values like any other: `data:` URLs. A model is given them as files.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use regex::Regex;
use serde_json::Value;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PDF: &str = "application/pdf";
/// Providers scale an image down, and count fewer for it.
const TOKENS_OF_AN_IMAGE: usize = 8000;

#[derive(Clone, PartialEq)]
pub(crate) struct Attachment {
    pub media_type: String,
    pub base64: Arc<str>,
}

/// Text, in which each attachment is named by its place among them.
#[derive(Clone, Default)]
pub(crate) struct Content {
    pub text: String,
    pub attachments: Vec<Attachment>,
}

fn data_urls() -> &'static Regex {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let types = IMAGE_TYPES.join("|");
        Regex::new(&format!(
            r"data:((?i-u:{types}|image/jpg|{PDF}))(?:;[a-z]+=[-.%0-9A-Z_a-z]*)*;base64,([+/0-9A-Za-z]+=*)"
        ))
        .expect("a valid pattern")
    });
    &PATTERN
}

/// `None` unless models take files of this type.
pub(crate) fn data_url(media_type: &str, bytes: &[u8]) -> Option<String> {
    let is_taken = media_type == PDF || IMAGE_TYPES.contains(&media_type);
    is_taken.then(|| format!("data:{media_type};base64,{}", base64::prelude::BASE64_STANDARD.encode(bytes)))
}

fn collect_urls<'a>(value: &'a Value, urls: &mut HashSet<&'a str>) {
    match value {
        Value::String(text) if text.starts_with("data:") => drop(urls.insert(text)),
        Value::Array(items) => items.iter().for_each(|item| collect_urls(item, urls)),
        Value::Object(fields) => fields.values().for_each(|field| collect_urls(field, urls)),
        _ => {}
    }
}

impl Attachment {
    pub fn is_pdf(&self) -> bool {
        self.media_type == PDF
    }

    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

impl Content {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), attachments: Vec::new() }
    }

    /// `text` was made of the `values`. A URL is a file only if it is a whole value there: one inside a page's source,
    /// say, stays text.
    pub fn of<'a>(text: String, values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut content = Self::default();
        content.text = content.take_files(text, values);
        content
    }

    /// Returns the text with names in place of its files, and adds those to the attachments.
    pub fn take_files<'a>(&mut self, text: String, values: impl IntoIterator<Item = &'a Value>) -> String {
        if !text.contains(";base64,") {
            return text;
        }
        let mut whole = HashSet::new();
        values.into_iter().for_each(|value| collect_urls(value, &mut whole));
        let name = |found: &regex::Captures| {
            if !whole.contains(&found[0]) {
                return found[0].to_owned();
            }
            let media_type = found[1].to_lowercase().replace("jpg", "jpeg");
            let attachment = Attachment { media_type, base64: found[2].into() };
            let index = self.attachments.iter().position(|known| *known == attachment).unwrap_or_else(|| {
                self.attachments.push(attachment);
                self.attachments.len() - 1
            });
            format!("[attachment {}]", index + 1)
        };
        data_urls().replace_all(&text, name).into_owned()
    }

    /// What a PDF costs depends on its pages, which only its provider counts.
    pub fn most_tokens(&self) -> usize {
        let of_file = |file: &Attachment| TOKENS_OF_AN_IMAGE + if file.is_pdf() { file.base64.len() / 4 } else { 0 };
        self.text.len() + self.attachments.iter().map(of_file).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_whole_value_is_a_file_and_it_is_attached_once() {
        let image = data_url("image/png", b"png").unwrap();
        let page = "<img src='data:image/gif;base64,AAAA'>";
        let value =
            json!({"front": image, "copy": image, "scan": "data:application/pdf;name=a.pdf;base64,AA==", "page": page});
        let content = Content::of(value.to_string(), [&value]);
        let named =
            json!({"front": "[attachment 1]", "copy": "[attachment 1]", "scan": "[attachment 2]", "page": page});
        assert_eq!(content.text, named.to_string());
        let urls: Vec<String> = content.attachments.iter().map(Attachment::url).collect();
        assert_eq!(urls, [&*image, "data:application/pdf;base64,AA=="]);
    }
}
