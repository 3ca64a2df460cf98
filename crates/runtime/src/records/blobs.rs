//! Bytes that do not fit a message. They are stored in chunks, and always before whatever names them.
//!
//! Every read and write passes through here, and few have blobs. So the work on blobs is boxed, to keep callers' futures small.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use quorate_bus::Bus;
use quorate_wire::{Content, Data, HoldsData, Message, RunId};
use regex::bytes::Regex;

use crate::{Archive, DataKeys, Error, Result, all};

/// Half of the broker's default limit on a message.
pub(super) const CHUNK_BYTES: usize = 512 << 10;
/// Of JSON text. What has been parsed takes several times as much.
const CACHED_BYTES: u64 = 64 << 20;
const CHUNK_COUNT: &str = "Quorate-Chunks";
/// CloudEvents' attribute for a body that is kept elsewhere.
const DATA_REFERENCE: &str = "dataref";

/// How an outline begins. Neither JSON nor a message begins with a zero.
const OUTLINE: &[u8] = b"\0";
/// In an outline, it stands on both sides of a file's digest.
const FILE_MARK: u8 = 0;
const SMALLEST_FILE_BYTES: usize = 8 << 10;

/// An id can come back as a new run once its key has expired, so what was seen in the journal is not trusted for long.
const KNOWN_STORED_MS: u64 = 5000;

/// With when it was last seen in the journal. The items of a map share one parse of what they all read.
type Cached = (Content, u64);

#[derive(Clone)]
pub(crate) struct ByLength;

impl quick_cache::Weighter<String, Cached> for ByLength {
    fn weight(&self, _: &String, (content, _): &Cached) -> u64 {
        content.json().len() as u64
    }
}

/// By subject.
pub(crate) type Cache = quick_cache::sync::Cache<String, Cached, ByLength>;

pub(crate) fn blob_cache() -> Cache {
    // One shard, since an item must fit its shard.
    let mut options = quick_cache::OptionsBuilder::new();
    let options = options.shards(1).estimated_items_capacity(1024).weight_capacity(CACHED_BYTES).build();
    Cache::with_options(options.expect("both capacities are set"), ByLength, Default::default(), Default::default())
}

/// An image or a PDF is in the input, in outputs and in each provider's form of a request, and is always the same run of
/// base64. So such runs become blobs of their own, by their digests, and the outline that is returned names them.
fn without_files(bytes: &Bytes) -> (Bytes, Vec<(String, Bytes)>) {
    static FILE: LazyLock<Regex> = LazyLock::new(|| Regex::new("[+/0-9A-Za-z]{64,}").expect("a valid pattern"));
    let mut outline = OUTLINE.to_vec();
    let mut files = Vec::new();
    let mut end = 0;
    for found in FILE.find_iter(bytes).filter(|found| found.len() >= SMALLEST_FILE_BYTES) {
        let digest = Data::digest(found.as_bytes());
        outline.extend([&bytes[end..found.start()], &[FILE_MARK], digest.as_bytes(), &[FILE_MARK]].concat());
        files.push((digest, bytes.slice(found.range())));
        end = found.end();
    }
    if files.is_empty() || files[0].1.len() == bytes.len() || bytes.contains(&FILE_MARK) {
        return (bytes.clone(), Vec::new());
    }
    outline.extend_from_slice(&bytes[end..]);
    (outline.into(), files)
}

pub struct Blobs {
    pub(crate) bus: Bus,
    pub(crate) keys: Arc<DataKeys>,
    pub(crate) archive: Arc<Archive>,
    pub(crate) cache: Cache,
}

impl Blobs {
    pub(crate) async fn store_chunks(&self, subject: &str, bytes: &Bytes) -> Result<()> {
        let count = bytes.len().div_ceil(CHUNK_BYTES).max(1);
        // One at a time, so that a large value does not hold up the other messages of this connection.
        for index in 0..count {
            let chunk = bytes.slice(index * CHUNK_BYTES..bytes.len().min((index + 1) * CHUNK_BYTES));
            let message = self.keys.seal_in_journal(Message::bare(format!("{subject}.{index}"), chunk)).await?;
            self.bus.broker.create(&message.with_header(CHUNK_COUNT, count.to_string())).await?;
        }
        Ok(())
    }

    pub(crate) async fn load_chunks(&self, subject: &str) -> Result<Option<Bytes>> {
        let mut bytes = Vec::new();
        let mut index = 0;
        loop {
            let Some(chunk) = self.archive.last(&format!("{subject}.{index}")).await? else { return Ok(None) };
            bytes.extend_from_slice(&chunk.body);
            index += 1;
            if chunk.header(CHUNK_COUNT).and_then(|count| count.parse().ok()).is_none_or(|count: u32| index >= count) {
                return Ok(Some(bytes.into()));
            }
        }
    }

    fn blob_subject(&self, run: &RunId, digest: &str) -> Result<String> {
        match quorate_plan::is_name(digest) {
            true => Ok(self.bus.subjects.journal(run, format_args!("blob.{digest}"))),
            false => Err(Error::malformed("it names a blob by a malformed digest")),
        }
    }

    async fn store_blob(&self, run: &RunId, digest: &str, content: &Content) -> Result<()> {
        let subject = self.blob_subject(run, digest)?;
        let bytes = content.json();
        if self.cache.get(&subject).is_some_and(|(_, seen_at_ms)| self.bus.now_ms() < seen_at_ms + KNOWN_STORED_MS) {
            return Ok(());
        }
        let (outline, files) = without_files(bytes);
        for (digest, file) in files {
            self.store_unless_there(&self.blob_subject(run, &digest)?, &file).await?;
        }
        self.store_unless_there(&subject, &outline).await?;
        self.cache.insert(subject, (content.clone(), self.bus.now_ms()));
        Ok(())
    }

    async fn store_unless_there(&self, subject: &str, bytes: &Bytes) -> Result<()> {
        // The last chunk is written last.
        let last = bytes.len().saturating_sub(1) / CHUNK_BYTES;
        if last == 0 || self.bus.broker.last(&format!("{subject}.{last}")).await?.is_none() {
            self.store_chunks(subject, bytes).await?;
        }
        Ok(())
    }

    async fn with_files(&self, run: &RunId, outline: &[u8]) -> Result<Bytes> {
        let mut whole = Vec::new();
        for (index, part) in outline.split(|byte| *byte == FILE_MARK).enumerate() {
            if index % 2 == 0 {
                whole.extend_from_slice(part);
            } else {
                let subject = self.blob_subject(run, &String::from_utf8_lossy(part))?;
                whole.extend_from_slice(&self.load_chunks(&subject).await?.ok_or(Error::Retired)?);
            }
        }
        Ok(whole.into())
    }

    async fn load_blob(&self, run: &RunId, digest: &str) -> Result<Content> {
        let subject = self.blob_subject(run, digest)?;
        let load = async {
            let mut bytes = self.load_chunks(&subject).await?.ok_or(Error::Retired)?;
            if let Some(outline) = bytes.strip_prefix(OUTLINE) {
                bytes = self.with_files(run, outline).await?;
            }
            if Data::digest(&bytes) != digest {
                return Err(Error::malformed("a blob does not match its digest"));
            }
            Ok((Content::new(bytes), self.bus.now_ms()))
        };
        self.cache.get_or_insert_async(&subject, load).await.map(|(content, _)| content)
    }

    pub(crate) async fn store_blobs(&self, run: &RunId, holder: &impl HoldsData) -> Result<()> {
        for data in holder.data() {
            if let Some(digest) = data.blob() {
                Box::pin(self.store_blob(run, digest, data.content())).await?;
            }
        }
        Ok(())
    }

    pub async fn fill_blobs(&self, run: &RunId, holder: &impl HoldsData) -> Result<()> {
        let fill = async |data: &Data| {
            let digest = data.blob().ok_or_else(|| Error::malformed("it holds an empty value"))?;
            data.fill(self.load_blob(run, digest).await?);
            Ok(())
        };
        let mut missing = Vec::new();
        for data in holder.data() {
            if !data.is_filled() {
                missing.push(Box::pin(fill(data)));
            }
        }
        if missing.is_empty() { Ok(()) } else { Box::pin(all(missing)).await.map(drop) }
    }

    /// Seals the body or, if it is too long for the broker, moves it into a blob. Many small values can add up to that.
    pub(crate) async fn pack(&self, run: &RunId, mut message: Message) -> Result<Message> {
        if message.body.len() <= CHUNK_BYTES {
            message.body = self.keys.seal(run, message.body).await?;
            return Ok(message);
        }
        let body = std::mem::take(&mut message.body);
        let digest = Data::digest(&body);
        Box::pin(self.store_blob(run, &digest, &Content::new(body))).await?;
        Ok(message.with_attribute(DATA_REFERENCE, &format!("{run}/{digest}")))
    }

    /// The body that the message had before it was packed.
    pub async fn whole_body(&self, message: &Message) -> Result<Bytes> {
        let Some(reference) = message.attribute(DATA_REFERENCE).map_err(Error::malformed)? else {
            return self.keys.unseal(message.body.clone()).await;
        };
        let (run, digest) = reference.split_once('/').unwrap_or_default();
        let run = RunId::parse(run).ok_or_else(|| Error::malformed("its `dataref` is malformed"))?;
        Ok(Box::pin(self.load_blob(&run, digest)).await?.json().clone())
    }
}
