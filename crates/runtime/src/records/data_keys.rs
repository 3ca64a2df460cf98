//! A key for each run, under which its records and its work are sealed.
//!
//! The broker leaves purged messages in its files. So a run's content is erased there by destroying this one small message.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quorate_bus::Bus;
use quorate_wire::{Message, RunId, Unreadable};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Error, Result};

/// A process reads a key again after this long. So it is out of use everywhere this long after it was removed.
pub const KEY_TRUSTED_FOR: Duration = Duration::from_secs(1);
const MOST_CACHED: usize = 8192;

/// Sealed bytes are this, the format, the run's id, a nonce, and the ciphertext. Neither JSON nor a record begins so.
const MARK: &[u8] = b"\xffseal";
/// A stored key is this too, and then its bytes. A key that has been destroyed has none.
const FORMAT: u8 = 1;
const ID_BYTES: usize = 36;
const KEY_BYTES: usize = 32;

#[derive(Clone)]
enum DataKey {
    Missing,
    Destroyed,
    Present(Arc<LessSafeKey>),
}

impl DataKey {
    fn read(stored: &[u8]) -> Result<Self> {
        match stored {
            [FORMAT] => Ok(Self::Destroyed),
            [FORMAT, bytes @ ..] => {
                let key = UnboundKey::new(&AES_256_GCM, bytes).map_err(|_| Error::malformed("a data key is cut"))?;
                Ok(Self::Present(LessSafeKey::new(key).into()))
            }
            [newer, ..] => Err(Unreadable::Newer((*newer).into()).into()),
            [] => Err(Error::malformed("a data key is empty")),
        }
    }

    fn decrypt(&self, sealed: &Sealed) -> Option<Bytes> {
        let Self::Present(key) = self else { return None };
        let mut bytes = sealed.ciphertext.to_vec();
        let length =
            key.open_in_place(Nonce::assume_unique_for_key(sealed.nonce), Aad::empty(), &mut bytes).ok()?.len();
        bytes.truncate(length);
        Some(bytes.into())
    }
}

struct Sealed<'a> {
    run: RunId,
    nonce: [u8; NONCE_LEN],
    ciphertext: &'a [u8],
}

impl<'a> Sealed<'a> {
    /// `None` if the bytes are not sealed.
    fn read(bytes: &'a [u8]) -> Result<Option<Self>> {
        match bytes.strip_prefix(MARK) {
            None => Ok(None),
            Some([FORMAT, rest @ ..]) => Self::split(rest).map(Some).ok_or_else(|| Error::malformed("its seal is cut")),
            Some(newer) => Err(Unreadable::Newer(newer.first().copied().unwrap_or(0).into()).into()),
        }
    }

    fn split(bytes: &'a [u8]) -> Option<Self> {
        let (id, rest) = bytes.split_at_checked(ID_BYTES)?;
        let (nonce, ciphertext) = rest.split_first_chunk()?;
        Some(Self { run: RunId::parse(str::from_utf8(id).ok()?)?, nonce: *nonce, ciphertext })
    }
}

#[derive(Clone)]
struct Known {
    key: DataKey,
    asked_at_ms: u64,
    /// A broker that has been away may have lost the key.
    connection: u64,
}

pub struct DataKeys {
    bus: Bus,
    cache: quick_cache::sync::Cache<RunId, Known>,
}

impl DataKeys {
    pub(crate) fn new(bus: Bus) -> Self {
        Self { bus, cache: quick_cache::sync::Cache::new(MOST_CACHED) }
    }

    fn known_from_now(&self) -> Known {
        Known { key: DataKey::Missing, asked_at_ms: self.bus.now_ms(), connection: self.bus.broker.connections() }
    }

    fn is_trusted(&self, known: &Known) -> bool {
        let age = Duration::from_millis(self.bus.now_ms().abs_diff(known.asked_at_ms));
        age < KEY_TRUSTED_FOR && known.connection == self.bus.broker.connections()
    }

    async fn read_stored(&self, run: &RunId) -> Result<Known> {
        let mut known = self.known_from_now();
        if let Some(stored) = self.bus.broker.last(&self.bus.subjects.data_key(run)).await? {
            known.key = DataKey::read(&stored.message.body)?;
        }
        Ok(known)
    }

    /// Callers who come at once share one read.
    async fn key_of(&self, run: &RunId) -> Result<DataKey> {
        if let Some(known) = self.cache.get(run).filter(|known| self.is_trusted(known)) {
            return Ok(known.key);
        }
        self.cache.remove_if(run, |known| !self.is_trusted(known));
        Ok(Box::pin(self.cache.get_or_insert_async(run, self.read_stored(run))).await?.key)
    }

    async fn read_anew(&self, run: &RunId) -> Result<DataKey> {
        let known = self.read_stored(run).await?;
        self.cache.insert(run.clone(), known.clone());
        Ok(known.key)
    }

    /// Returns the stored key, which may be another writer's.
    async fn create(&self, run: &RunId) -> Result<DataKey> {
        let body = [&[FORMAT][..], &rand::random::<[u8; KEY_BYTES]>()].concat();
        let known = Known { key: DataKey::read(&body)?, ..self.known_from_now() };
        if !self.bus.broker.create(&Message::bare(self.bus.subjects.data_key(run), body)).await? {
            return self.read_anew(run).await;
        }
        self.cache.insert(run.clone(), known.clone());
        Ok(known.key)
    }

    /// The run gets its key with the first thing that is sealed for it. One that has been erased is retired.
    pub async fn seal(&self, run: &RunId, plain: Bytes) -> Result<Bytes> {
        if !self.bus.broker.leaves_traces() {
            return Ok(plain);
        }
        let key = match self.key_of(run).await? {
            DataKey::Missing => Box::pin(self.create(run)).await?,
            known => known,
        };
        let DataKey::Present(key) = key else { return Err(Error::Retired) };
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = [MARK, &[FORMAT], run.value.as_bytes(), &nonce, &plain].concat();
        let start = sealed.len() - plain.len();
        let tag =
            key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed[start..]);
        sealed.extend_from_slice(tag.expect("a value is far below the cipher's limit").as_ref());
        Ok(sealed.into())
    }

    /// Seals what is to be stored on a subject of the journal, and leaves anything else as it is.
    pub(crate) async fn seal_in_journal(&self, mut message: Message) -> Result<Message> {
        if let Some((run, _)) = self.bus.subjects.in_journal(&message.subject) {
            message.body = self.seal(&run, message.body).await?;
        }
        Ok(message)
    }

    /// What is not sealed is returned as it is. A run whose key is gone is retired.
    pub async fn unseal(&self, bytes: Bytes) -> Result<Bytes> {
        let Some(sealed) = Sealed::read(&bytes)? else { return Ok(bytes) };
        if let Some(plain) = self.key_of(&sealed.run).await?.decrypt(&sealed) {
            return Ok(plain);
        }
        // The key may have been made since it was last looked for.
        Box::pin(self.read_anew(&sealed.run)).await?.decrypt(&sealed).ok_or(Error::Retired)
    }

    /// `None` if its run's key is gone.
    pub async fn unseal_message(&self, message: Message) -> Result<Option<Message>> {
        match self.unseal(message.body).await {
            Ok(body) => Ok(Some(Message { body, ..message })),
            Err(Error::Retired) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn is_destroyed(&self, run: &RunId) -> Result<bool> {
        Ok(self.bus.broker.leaves_traces() && matches!(self.key_of(run).await?, DataKey::Destroyed))
    }

    /// The run must have a closure. A mark takes the key's place, so that a late writer makes no other.
    pub(crate) async fn destroy(&self, run: &RunId) -> Result<()> {
        let broker = &self.bus.broker;
        let subject = self.bus.subjects.data_key(run);
        if !matches!(self.read_stored(run).await?.key, DataKey::Destroyed) {
            broker.append(&Message::bare(subject.clone(), vec![FORMAT])).await?;
        }
        while let Some(key) = broker.next(&subject, 1).await?.filter(|stored| stored.message.body.len() > 1) {
            broker.shred(&key).await?;
        }
        Ok(())
    }
}
