use std::fmt::Display;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::Cause;
use crate::listing::Listing;

/// Requests start small, since a header is often all that is wanted, and grow to the second size.
const REQUEST_BYTES: [u64; 2] = [64 << 10, 2 << 20];

/// One file. Reading it blocks.
#[derive(Clone)]
pub struct CsvFile {
    pub name: String,
    store: Arc<dyn ObjectStore>,
    file: ObjectMeta,
    compression: FileCompressionType,
}

impl CsvFile {
    pub fn all(listing: &Listing, compression: FileCompressionType) -> Vec<Self> {
        let text = |file: &ObjectMeta| Self {
            name: listing.name(file),
            store: Arc::clone(&listing.store),
            file: file.clone(),
            compression,
        };
        listing.files.iter().map(text).collect()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.file.size
    }

    pub fn open(&self) -> Result<Box<dyn Read + Send>, Cause> {
        Ok(self.compression.convert_read(self.stored_from(0))?)
    }

    /// The last `bytes` of the text. `None` for a compressed file, which would have to be read
    /// whole.
    pub fn tail(&self, bytes: u64) -> Option<impl Read + use<>> {
        let start = self.file.size.saturating_sub(bytes);
        (!self.compression.is_compressed()).then(|| self.stored_from(start))
    }

    /// Puts the file's name before a cause.
    pub fn name_in_error<E: Display>(&self) -> impl Fn(E) -> String {
        |cause| format!("{}: {cause}", self.name)
    }

    fn stored_from(&self, start: u64) -> Stored {
        Stored {
            text: self.clone(),
            fetched: Cursor::default(),
            next: start,
        }
    }
}

struct Stored {
    text: CsvFile,
    fetched: Cursor<Bytes>,
    /// Where the next request starts.
    next: u64,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let CsvFile { store, file, .. } = &self.text;
        let is_used_up = self.fetched.position() == self.fetched.get_ref().len() as u64;
        if is_used_up && self.next < file.size {
            let [least, most] = REQUEST_BYTES;
            let range = self.next..file.size.min(self.next + self.next.clamp(least, most));
            self.next = range.end;
            let request = store.get_range(&file.location, range);
            self.fetched = Cursor::new(Handle::current().block_on(request)?);
        }
        self.fetched.read(buffer)
    }
}
