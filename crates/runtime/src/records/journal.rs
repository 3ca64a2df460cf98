//! The one commit point: a record is written once, and a writer who loses takes what the winner wrote.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use quorate_bus::Bus;
use quorate_wire::{Admission, Body, FORMAT, Key, Message, Record, Run, RunId, Unreadable};

use crate::{Archive, Blobs, Error, Observer, Result};

pub struct Committed<T> {
    /// What the journal holds, whoever wrote it.
    pub record: T,
    pub won: bool,
}

pub struct Journal {
    pub(crate) bus: Bus,
    pub(crate) archive: Arc<Archive>,
    pub(crate) blobs: Arc<Blobs>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
}

impl Journal {
    pub async fn commit<T>(&self, run: &Run, key: &Key, proposal: T) -> Result<Committed<T>>
    where
        T: Into<Body> + TryFrom<Body, Error = Unreadable>,
    {
        let Committed { record, won } = self.write_once(&run.id, key, proposal.into()).await?;
        self.confirm_kept(run).await?;
        if won {
            self.observe(|observer| {
                observer.committed(run, key, &record);
                if let Some((key, claim)) = record.kept_claim() {
                    observer.committed(run, &key, &claim);
                }
            });
        }
        Ok(Committed { record: record.try_into()?, won })
    }

    /// Commits without asking whether the run is still in the journal.
    pub async fn create<T>(&self, id: &RunId, key: &Key, proposal: T) -> Result<Committed<T>>
    where
        T: Into<Body> + TryFrom<Body, Error = Unreadable>,
    {
        let Committed { record, won } = self.write_once(id, key, proposal.into()).await?;
        Ok(Committed { record: record.try_into()?, won })
    }

    async fn write_once(&self, id: &RunId, key: &Key, body: Body) -> Result<Committed<Body>> {
        let nonce = Bytes::copy_from_slice(&rand::random::<[u8; 16]>());
        self.blobs.store_blobs(id, &body).await?;
        let record = Record { format: FORMAT, nonce: nonce.clone(), body: Some(body) };
        let message = Message::bare(self.bus.subjects.journal(id, key), record.encode_to_vec());
        let message = self.blobs.pack(id, message).await?;
        let (writer, body) = match self.bus.broker.create(&message).await? {
            true => (nonce.clone(), record.body.expect("it was set above")),
            // A write of our own whose acknowledgement was lost is refused too. Only the nonce tells them apart.
            false => {
                self.open_record(id, &self.bus.broker.last(&message.subject).await?.ok_or(Error::Retired)?.message)
                    .await?
            }
        };
        Ok(Committed { record: body, won: writer == nonce })
    }

    /// A write into a run that has left the journal succeeds, though it may repeat one that was removed. Removal takes
    /// the admission first, so if that is there after the write, the write counts.
    pub async fn confirm_kept(&self, run: &Run) -> Result<()> {
        let surely_kept_until_ms = run.started_at_ms.midpoint(run.kept_until_ms);
        if self.bus.now_ms() < surely_kept_until_ms {
            return Ok(());
        }
        let stored = self.bus.broker.last(&self.bus.subjects.journal(&run.id, Key::Admission)).await?;
        let stored = stored.ok_or(Error::Retired)?;
        // A rival's admission of the same millisecond may have landed after the run had left.
        if stored.at_ms >= surely_kept_until_ms && self.archive.is_in_ledger(&run.id).await? {
            return Err(Error::Retired);
        }
        let body = self.blobs.whole_body(&stored.message).await?;
        let admission = Admission::try_from(Record::read(body)?.1)?;
        if admission.run.started_at_ms == run.started_at_ms { Ok(()) } else { Err(Error::Retired) }
    }

    pub async fn read<T: TryFrom<Body, Error = Unreadable>>(&self, id: &RunId, key: &Key) -> Result<Option<T>> {
        match self.bus.broker.last(&self.bus.subjects.journal(id, key)).await? {
            Some(stored) => Ok(Some(self.open_record(id, &stored.message).await?.1.try_into()?)),
            None => Ok(None),
        }
    }

    /// `None` too for a run that has been erased, and has yet to leave the journal.
    pub async fn admission(&self, id: &RunId) -> Result<Option<Admission>> {
        match self.read(id, &Key::Admission).await {
            Err(Error::Retired) => Ok(None),
            read => read,
        }
    }

    pub async fn holds(&self, id: &RunId, key: &Key) -> Result<bool> {
        Ok(self.bus.broker.last(&self.bus.subjects.journal(id, key)).await?.is_some())
    }

    pub async fn open_record(&self, id: &RunId, message: &Message) -> Result<(Bytes, Body)> {
        let (nonce, body) = Record::read(self.blobs.whole_body(message).await?)?;
        self.blobs.fill_blobs(id, &body).await?;
        Ok((nonce, body))
    }

    /// Returns once all that has been committed would outlast a loss of power, as far as the broker is set to.
    pub async fn sync(&self) -> Result<()> {
        Ok(self.bus.broker.sync().await?)
    }

    pub async fn is_open(&self, run: &RunId) -> Result<bool> {
        Ok(self.holds(run, &Key::Admission).await?
            && !self.holds(run, &Key::Outcome).await?
            // After a restore, a run is erased where it stands.
            && !self.blobs.keys.is_destroyed(run).await?)
    }

    pub async fn was_admitted(&self, id: &RunId) -> Result<bool> {
        Ok(self.holds(id, &Key::Admission).await? || self.archive.closure(id).await?.is_some())
    }

    pub fn observe(&self, tell: impl FnOnce(&dyn Observer)) {
        self.observer.as_deref().map(tell);
    }
}
