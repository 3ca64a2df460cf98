//! A JSON value inside a message. Copies share it, it is parsed only if something reads it, and a large one travels
//! as a digest.

use std::sync::{Arc, OnceLock};

use bytes::{Buf, BufMut, Bytes};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub const MAX_VALUE_BYTES: usize = 32 << 20;
/// Well below what the JSON parser accepts, so that a value can still be wrapped by every pattern around it.
pub const MAX_VALUE_DEPTH: usize = 64;
const MAX_INLINE_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Data(Arc<Shared>);

#[derive(Default)]
struct Shared {
    blob: Option<String>,
    /// Empty for a blob until it is filled.
    content: OnceLock<Content>,
}

/// JSON text, which is parsed at most once however many messages share it.
#[derive(Clone)]
pub struct Content(Arc<(Bytes, OnceLock<Value>)>);

impl Content {
    pub fn new(json: Bytes) -> Self {
        Self(Arc::new((json, OnceLock::new())))
    }

    pub fn json(&self) -> &Bytes {
        &self.0.0
    }

    fn value(&self) -> &Value {
        self.0.1.get_or_init(|| serde_json::from_slice(self.json()).unwrap_or_default())
    }
}

impl Data {
    pub fn new(value: Value) -> Self {
        let json = Bytes::from(serde_json::to_vec(&value).expect("a JSON value can be written"));
        let blob = (json.len() > MAX_INLINE_BYTES).then(|| Self::digest(&json));
        Self(Arc::new(Shared { blob, content: Content(Arc::new((json, value.into()))).into() }))
    }

    /// It travels whole, whatever its size. That is for a record which goes where no blob can go with it.
    pub fn unreferenced(value: &Value) -> Self {
        Self(Arc::new(Shared { blob: None, content: Content::new(value.to_string().into()).into() }))
    }

    pub fn value_or_null(data: Option<&Self>) -> Value {
        data.map(Self::value).cloned().unwrap_or_default()
    }

    /// For values from outside: inputs, and the outputs of steps.
    pub fn within_limits(value: Value) -> Result<Self, &'static str> {
        fn fits(value: &Value, depth: usize) -> bool {
            match value {
                Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
                Value::Object(fields) => depth > 0 && fields.values().all(|field| fits(field, depth - 1)),
                _ => true,
            }
        }
        if !fits(&value, MAX_VALUE_DEPTH) {
            return Err("is nested more than 64 deep");
        }
        Some(Self::new(value)).filter(|data| data.json().len() <= MAX_VALUE_BYTES).ok_or("is larger than 32 MiB")
    }

    pub fn digest(bytes: &[u8]) -> String {
        format!("{:x}", Sha256::digest(bytes))
    }

    /// The digest, if the value travels by reference.
    pub fn blob(&self) -> Option<&str> {
        self.0.blob.as_deref()
    }

    pub fn is_filled(&self) -> bool {
        self.0.content.get().is_some()
    }

    pub fn fill(&self, content: Content) {
        self.0.content.get_or_init(|| content);
    }

    /// # Panics
    /// If it is a blob that has not been filled. The runtime fills every message that it hands out.
    pub fn content(&self) -> &Content {
        self.0.content.get().expect("blobs are filled before they are read")
    }

    pub fn json(&self) -> &Bytes {
        self.content().json()
    }

    pub fn value(&self) -> &Value {
        self.content().value()
    }

    fn inline(&self) -> Option<&Bytes> {
        self.0.content.get().filter(|_| self.0.blob.is_none()).map(Content::json)
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        (self.blob(), self.inline()) == (other.blob(), other.inline())
    }
}

impl Eq for Data {}

impl std::hash::Hash for Data {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.blob(), self.inline()).hash(state);
    }
}

/// Shows no content, so that printing a message cannot put a prompt or an output into a log.
impl std::fmt::Debug for Data {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Data({} bytes)", self.0.content.get().map_or(0, |it| it.json().len()))
    }
}

impl prost::Message for Data {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.inline().into_iter().for_each(|json| encoding::bytes::encode(1, json, out));
        self.0.blob.iter().for_each(|blob| encoding::string::encode(2, blob, out));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut shared = Shared::default();
        match tag {
            1 => {
                let mut json = Bytes::new();
                encoding::bytes::merge(kind, &mut json, input, context)?;
                shared.content = Content::new(json).into();
            }
            2 => encoding::string::merge(kind, shared.blob.insert(String::new()), input, context)?,
            _ => return encoding::skip_field(kind, tag, input, context),
        }
        self.0 = Arc::new(shared);
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.inline().map_or(0, |json| encoding::bytes::encoded_len(1, json))
            + self.0.blob.as_ref().map_or(0, |blob| encoding::string::encoded_len(2, blob))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_small_value_travels_whole_and_a_large_one_by_digest() {
        let small = Data::new(json!({"a": 1}));
        assert_eq!(Data::decode(&small.encode_to_vec()[..]).unwrap().value(), &json!({"a": 1}));

        let large = Data::new("x".repeat(100_000).into());
        assert!(large.encoded_len() < 100);
        let received = Data::decode(&large.encode_to_vec()[..]).unwrap();
        assert!(!received.is_filled());
        received.fill(Content::new(large.json().clone()));
        assert_eq!(received.value(), large.value());
    }

    #[test]
    fn limits_are_exact() {
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
        assert!(Data::within_limits(nested(MAX_VALUE_DEPTH)).is_ok());
        assert!(Data::within_limits(nested(MAX_VALUE_DEPTH + 1)).is_err());
        assert!(Data::within_limits("x".repeat(MAX_VALUE_BYTES - 1).into()).is_err());
    }
}
