use serde::{Deserialize, Serialize};
use warper_core::{Pool, TableId};
use warper_scan::Sketches;

use crate::plan::RowKey;
use crate::snapshot::Count;
use crate::tables::{Forgotten, Version};

/// Raise it with any change to [`Stored`] or to a type in it, and keep a reader for the old one.
pub(super) const VERSION: u32 = 1;

const MAGIC: &[u8; 8] = b"WARPER\r\n";

/// One snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub tables: Vec<StoredTable>,
    pub sketches: Sketches,
    /// The hybrid model, as a safetensors file.
    pub model: Vec<u8>,
    pub pool: Pool,
    pub observed: Vec<(RowKey, Count)>,
    /// These follow the body, if there are any. A reader that stops at its end still opens it.
    #[serde(skip)]
    pub erasures: Vec<Erasure>,
}

/// Tells other processes to forget some tables too, so that their saves do not bring them back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Erasure {
    /// The first snapshot without them. No earlier one may be kept.
    pub snapshot: u64,
    pub tables: Forgotten,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTable {
    pub id: TableId,
    pub version: Version,
    pub stale_share: f64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged,
    Newer(u32),
}

pub(super) fn encode(stored: &Stored) -> postcard::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(stored, [&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    if !stored.erasures.is_empty() {
        bytes = postcard::to_extend(&stored.erasures, bytes)?;
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// The checksum covers the version too, so a flipped bit cannot pass for a newer format.
pub(super) fn decode(bytes: &[u8]) -> Result<Stored, Unreadable> {
    let (content, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Damaged)?;
    let sound = crc32fast::hash(content) == u32::from_le_bytes(*checksum);
    let content = content.strip_prefix(MAGIC).filter(|_| sound);
    let (version, body) = content
        .and_then(<[u8]>::split_first_chunk)
        .ok_or(Unreadable::Damaged)?;
    match u32::from_le_bytes(*version) {
        VERSION => decode_body(body).map_err(|_| Unreadable::Damaged),
        0 => Err(Unreadable::Damaged),
        newer => Err(Unreadable::Newer(newer)),
    }
}

fn decode_body(body: &[u8]) -> postcard::Result<Stored> {
    let (mut stored, rest) = postcard::take_from_bytes::<Stored>(body)?;
    if !rest.is_empty() {
        stored.erasures = postcard::from_bytes(rest)?;
    }
    Ok(stored)
}
