use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warper_core::{Pool, TableId};
use warper_models::FeedbackLearner;
use warper_scan::Sketches;
use warper_vector::{SavedModel, VectorColumn};

use crate::plan::RowKey;
use crate::snapshot::Count;
use crate::tables::{Content, Forgotten, Version};

/// The format version. Raise it with any change to [`Stored`] or to a type in it, and keep a reader
/// for the old version.
pub(super) const VERSION: u32 = 3;

const MAGIC: &[u8; 8] = b"WARPER\r\n";

/// One snapshot. In every format version, the encoding starts with the fields that serde does not
/// skip. The skipped fields follow in their order here.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub tables: Vec<StoredTable>,
    pub sketches: Sketches,
    /// The hybrid model, as a safetensors file.
    pub model: Vec<u8>,
    pub pool: Pool,
    pub observed: Vec<(RowKey, Count)>,
    /// Missing in format 1.
    #[serde(skip)]
    pub feedback: FeedbackLearner,
    /// Missing before format 3.
    #[serde(skip)]
    pub vectors: Vec<StoredColumn>,
    /// Optional in every format, as are the tables' content hashes, which come last.
    #[serde(skip)]
    pub erasures: Vec<Erasure>,
}

impl Stored {
    /// Each table, with the fingerprint of its version.
    pub fn fingerprints(&self) -> BTreeMap<TableId, u64> {
        let tables = self.tables.iter();
        tables
            .map(|table| (table.id.clone(), table.version.fingerprint()))
            .collect()
    }

    /// The columns that have a vector model.
    pub fn columns(&self) -> Vec<VectorColumn> {
        Vec::from_iter(self.vectors.iter().map(|own| own.model.column().clone()))
    }

    /// Drops what is known of the tables for which `keep` is false, except the feedback model's
    /// counts.
    pub fn retain_tables(&mut self, keep: impl Fn(&TableId) -> bool) {
        self.tables.retain(|table| keep(&table.id));
        self.sketches.retain(&keep);
        (self.pool).retain(|record| record.query.relations.iter().all(|r| keep(&r.table)));
        (self.observed).retain(|(_, (_, tables))| tables.iter().all(&keep));
        (self.vectors).retain(|column| keep(&column.model.column().table));
    }
}

/// Tells other processes to forget some tables too, so that their saves do not bring them back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Erasure {
    /// The number of the first snapshot without these tables. No earlier snapshot may be kept.
    pub snapshot: u64,
    pub tables: Forgotten,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTable {
    pub id: TableId,
    pub version: Version,
    pub stale_share: f64,
    #[serde(skip)]
    pub content: Option<Content>,
}

/// What has been learned of a column that a distance is measured on.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredColumn {
    pub model: SavedModel,
    pub pool: Pool,
    pub stale_share: f64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged,
    Newer(u32),
}

pub(super) fn encode(stored: &Stored) -> postcard::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(stored, [&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    bytes = postcard::to_extend(&stored.feedback, bytes)?;
    bytes = postcard::to_extend(&stored.vectors, bytes)?;
    bytes = postcard::to_extend(&stored.erasures, bytes)?;
    // The content hashes come last, so that a reader that does not know them stops before them.
    let contents = Vec::from_iter(stored.tables.iter().map(|table| table.content));
    bytes = postcard::to_extend(&contents, bytes)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// The checksum covers the version too, so a flipped bit cannot pass for a newer format.
pub(super) fn decode(bytes: &[u8]) -> Result<Stored, Unreadable> {
    let (content, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Damaged)?;
    if crc32fast::hash(content) != u32::from_le_bytes(*checksum) {
        return Err(Unreadable::Damaged);
    }
    let (version, body) = content
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or(Unreadable::Damaged)?;
    match u32::from_le_bytes(*version) {
        version @ 1..=VERSION => decode_body(body, version).map_err(|_| Unreadable::Damaged),
        0 => Err(Unreadable::Damaged),
        newer => Err(Unreadable::Newer(newer)),
    }
}

fn decode_body(body: &[u8], version: u32) -> postcard::Result<Stored> {
    let (mut stored, mut rest) = postcard::take_from_bytes::<Stored>(body)?;
    if version > 1 {
        (stored.feedback, rest) = postcard::take_from_bytes(rest)?;
    }
    if version > 2 {
        (stored.vectors, rest) = postcard::take_from_bytes(rest)?;
    }
    if !rest.is_empty() {
        (stored.erasures, rest) = postcard::take_from_bytes(rest)?;
    }
    if !rest.is_empty() {
        let contents: Vec<_> = postcard::from_bytes(rest)?;
        (stored.tables.iter_mut().zip(contents)).for_each(|(table, own)| table.content = own);
    }
    Ok(stored)
}
