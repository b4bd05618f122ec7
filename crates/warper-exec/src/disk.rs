//! Spill files that share a few file descriptors.
//!
//! Each of DataFusion's spill files holds a descriptor for as long as it lives, and a join needs a
//! file for every part of both inputs in every partition. So these files are stored as extents
//! (byte ranges) of a few real files, which the `DiskManager` still creates and accounts for.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::config::SpillCompression;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::{self, Stream};
use parking_lot::Mutex;

use crate::batches::Batches;

/// Once all joins in the process have this many real files, a join reuses a file of its own, if it
/// has any. Each file takes three descriptors, so together they stay under a tenth of the usual
/// limit of 1,024.
const MAX_FILES: usize = 32;
static FILES: AtomicUsize = AtomicUsize::new(0);

const PURPOSE: &str = "a join";

/// Where one join spills.
pub struct Disk {
    runtime: Arc<RuntimeEnv>,
    compression: SpillCompression,
    /// This join's real files. `None` if the app has its own kind of spill file, which can be read
    /// only from its start and so cannot be shared.
    files: Option<Mutex<Vec<Weak<SharedFile>>>>,
}

impl Disk {
    /// `None` if the disk manager is disabled, or cannot make a file.
    pub fn open(context: &TaskContext) -> Option<Arc<Self>> {
        let runtime = context.runtime_env();
        let manager = &runtime.disk_manager;
        let trial = manager.create_tmp_file(PURPOSE).ok()?;
        let folders = manager.temp_dir_paths();
        let is_in_folders = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
        let is_local = trial.path().is_some_and(is_in_folders);
        if is_local && manager.max_temp_directory_size() == 0 {
            return None;
        }
        Some(Arc::new(Self {
            compression: context.session_config().spill_compression(),
            files: is_local.then(Mutex::default),
            runtime,
        }))
    }

    /// A `SpillManager` that can create any number of spill files, whose space is freed together.
    /// The caller must flush a file after each batch.
    pub fn writer(&self, schema: &SchemaRef, metrics: &SpillMetrics) -> Result<SpillManager> {
        let mut runtime = RuntimeEnv::clone(&self.runtime);
        if let Some(files) = &self.files {
            let factory = ExtentFiles(self.shared_file(&mut files.lock())?);
            let mode = DiskManagerMode::Custom(Arc::new(factory));
            runtime.disk_manager = Arc::new(DiskManager::builder().with_mode(mode).build()?);
        }
        let manager = SpillManager::new(Arc::new(runtime), metrics.clone(), Arc::clone(schema));
        Ok(manager.with_compression_type(self.compression))
    }

    pub fn read(
        &self,
        file: Arc<dyn SpillFile>,
        schema: &SchemaRef,
        metrics: &SpillMetrics,
    ) -> Result<Batches> {
        let runtime = Arc::clone(&self.runtime);
        let manager = SpillManager::new(runtime, metrics.clone(), Arc::clone(schema));
        Ok(Box::pin(
            manager.read_spill_as_stream_unbuffered(file, None)?,
        ))
    }

    /// Creates a real file, or reuses one of this join's if the process has too many. It never
    /// waits for a file to be freed, since the holder of that file may be waiting for this join.
    fn shared_file(&self, own: &mut Vec<Weak<SharedFile>>) -> Result<Arc<SharedFile>> {
        own.retain(|file| file.strong_count() > 0);
        let least_shared = own.iter().min_by_key(|file| file.strong_count());
        if FILES.load(Ordering::Relaxed) >= MAX_FILES
            && let Some(file) = least_shared.and_then(Weak::upgrade)
        {
            return Ok(file);
        }
        let file = Arc::new(SharedFile::create(&self.runtime.disk_manager)?);
        own.push(Arc::downgrade(&file));
        Ok(file)
    }
}

/// A real file, which is appended to and read at any offset.
struct SharedFile {
    /// The writer and the file's length. `None` after a failed write, when the length is unknown.
    writer: Mutex<Option<(Box<dyn SpillWriter>, u64)>>,
    reader: Mutex<File>,
    _deleted_on_drop: Arc<dyn SpillFile>,
}

impl SharedFile {
    fn create(manager: &Arc<DiskManager>) -> Result<Self> {
        let file = manager.create_tmp_file(PURPOSE)?;
        let reader = File::open(
            file.path()
                .ok_or(io::Error::from(io::ErrorKind::NotFound))?,
        )?;
        let writer = file.open_writer()?;
        FILES.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            writer: Mutex::new(Some((writer, 0))),
            reader: Mutex::new(reader),
            _deleted_on_drop: file,
        })
    }

    fn append(&self, bytes: &[u8]) -> io::Result<Range<u64>> {
        let mut slot = self.writer.lock();
        let failed = || io::Error::other("an earlier write to this spill file failed");
        let (mut writer, start) = slot.take().ok_or_else(failed)?;
        writer.write_all(bytes)?;
        writer.flush()?;
        let end = start + bytes.len() as u64;
        *slot = Some((writer, end));
        Ok(start..end)
    }

    fn read(&self, extent: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (extent.end - extent.start) as usize];
        let mut reader = self.reader.lock();
        reader.seek(SeekFrom::Start(extent.start))?;
        reader.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        FILES.fetch_sub(1, Ordering::Relaxed);
    }
}

struct ExtentFiles(Arc<SharedFile>);

impl TempFileFactory for ExtentFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(ExtentFile {
            shared: Arc::clone(&self.0),
            extents: Arc::default(),
        }))
    }
}

/// A spill file that is stored as extents of a shared file.
#[derive(Clone)]
struct ExtentFile {
    shared: Arc<SharedFile>,
    extents: Arc<Mutex<Vec<Range<u64>>>>,
}

impl SpillFile for ExtentFile {
    fn size(&self) -> Option<u64> {
        Some(self.extents.lock().iter().map(|e| e.end - e.start).sum())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (shared, extents) = (Arc::clone(&self.shared), self.extents.lock().clone());
        let read = move |extent| shared.read(extent);
        Ok(Box::pin(stream::iter(extents.into_iter().map(read))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(ExtentWriter {
            file: self.clone(),
            unflushed: Vec::new(),
        }))
    }
}

/// Stores the bytes written between two flushes as one extent.
struct ExtentWriter {
    file: ExtentFile,
    unflushed: Vec<u8>,
}

impl Write for ExtentWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unflushed.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.unflushed);
        if !bytes.is_empty() {
            let extent = self.file.shared.append(&bytes)?;
            self.file.extents.lock().push(extent);
        }
        Ok(())
    }
}

impl SpillWriter for ExtentWriter {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}
