//! The result of an MCP tool, as one value.

use std::collections::VecDeque;

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Value, json};

pub(super) fn text_of(result: &CallToolResult) -> String {
    fn text(block: &ContentBlock) -> Option<&str> {
        match block {
            ContentBlock::Text(it) => Some(&it.text),
            ContentBlock::ResourceLink(it) => Some(&it.uri),
            ContentBlock::Resource(it) => match &it.resource {
                ResourceContents::TextResourceContents { text, .. } => Some(text),
                _ => None,
            },
            _ => None,
        }
    }
    result.content.iter().filter_map(text).collect::<Vec<_>>().join("\n")
}

/// As a `data:` URL.
fn file(block: &ContentBlock) -> Option<String> {
    let (media_type, base64) = match block {
        ContentBlock::Image(it) => (&*it.mime_type, &it.data),
        ContentBlock::Audio(it) => (&*it.mime_type, &it.data),
        ContentBlock::Resource(it) => match &it.resource {
            ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                (mime_type.as_deref().unwrap_or("application/octet-stream"), blob)
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("data:{media_type};base64,{base64}"))
}

/// The library has rounded long ids. The text, which repeats the structured content, has them whole and in order.
fn restore_long_ids(value: &mut Value, ids: &mut VecDeque<&str>) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(id) = ids.pop_front_if(|id| id.parse().ok() == number.as_f64()) {
                *value = id.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| restore_long_ids(item, ids)),
        Value::Object(fields) => fields.values_mut().for_each(|field| restore_long_ids(field, ids)),
        _ => {}
    }
}

/// Files go into the field `attachments`: of the structured content, or else beside the `text`.
pub(super) fn output_of(result: CallToolResult, text: &str) -> Value {
    let files: Vec<String> = result.content.iter().filter_map(file).collect();
    let Some(mut structured) = result.structured_content else {
        if !files.is_empty() {
            return json!({"text": text, "attachments": files});
        }
        let plain = || Value::from(Some(text).filter(|text| !text.trim().is_empty()));
        return quorate_plan::parse_json(text).unwrap_or_else(|_| plain());
    };
    restore_long_ids(&mut structured, &mut quorate_plan::long_ids(text).collect());
    if let Some(fields) = structured.as_object_mut().filter(|_| !files.is_empty()) {
        fields.entry("attachments").or_insert(files.into());
    }
    structured
}
