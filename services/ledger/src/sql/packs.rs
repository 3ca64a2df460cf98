//! Rows of `records`. A run's records that are copied together share a row, since a row costs more than its bytes.
//!
//! Such a pack has a space in its name, and the position of its last record. What is looked up by its name, such as a blob,
//! has a row of its own, as everything had in format 1.

use prost::Message as _;
use quorate_wire::{Captured, Key, Message, Pack, PackedRecord, RunId};

use crate::tables::RecordRow;

const PACK_BYTES: usize = 256 << 10;
/// A pass gives out sequences anew, so it is the high part of a position.
const SEQUENCE_BITS: u32 = 44;

pub(super) struct Row {
    pub run: RunId,
    pub name: String,
    pub position: u64,
    pub message: Vec<u8>,
}

#[derive(Default)]
struct OpenPack {
    run: RunId,
    pack: Pack,
    bytes: usize,
    has_opening: bool,
}

impl OpenPack {
    fn close(&mut self) -> Option<Row> {
        let Self { run, pack, has_opening, .. } = std::mem::take(self);
        let position = pack.records.last()?.position;
        // The runs that have forked are found by this name.
        let name = if has_opening { format!("opening: {position}") } else { format!("pack {position}") };
        Some(Row { run, name, position, message: pack.encode_to_vec() })
    }
}

/// The positions of one run's rows never overlap, so its records can be read in pages.
pub(super) fn pack(mut records: Vec<RecordRow>, pass: u64) -> Vec<Row> {
    records.sort_unstable_by(|a, b| (&a.run, a.sequence).cmp(&(&b.run, b.sequence)));
    let mut rows = Vec::new();
    let mut open = OpenPack::default();
    for RecordRow { run, name, sequence, message } in records {
        let position = (pass << SEQUENCE_BITS) + sequence;
        let key = Key::parse(&name).filter(|key| *key != Key::Batch);
        if key.is_none() || run != open.run || open.bytes > PACK_BYTES {
            rows.extend(open.close());
        }
        let Some(key) = key else {
            rows.push(Row { run, name, position, message: Captured::from(message).encode_to_vec() });
            continue;
        };
        open.run = run;
        open.bytes += message.body.len();
        open.has_opening |= matches!(key, Key::Opening(_));
        open.pack.records.push(PackedRecord { position, message: message.into() });
    }
    rows.extend(open.close());
    rows
}

/// Each record with its position.
pub(super) fn unpack(name: &str, position: u64, bytes: Vec<u8>) -> Result<Vec<(u64, Message)>, prost::DecodeError> {
    if !name.contains(' ') {
        return Ok(vec![(position, Captured::decode(&bytes[..])?.into())]);
    }
    Ok(Pack::decode(&bytes[..])?.records.into_iter().map(|it| (it.position, it.message.into())).collect())
}
