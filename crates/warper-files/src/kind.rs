use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

pub const NO_FILES: &str = "found no file that ends in .parquet, .csv or .tsv";

const COMPRESSIONS: [(&str, FileCompressionType); 5] = [
    ("", FileCompressionType::UNCOMPRESSED),
    (".gz", FileCompressionType::GZIP),
    (".bz2", FileCompressionType::BZIP2),
    (".xz", FileCompressionType::XZ),
    (".zst", FileCompressionType::ZSTD),
];

/// What a file holds, by its name.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    /// As it is spelled, such as `.CSV.gz`.
    pub extension: String,
    /// `None` for Parquet.
    pub csv: Option<FileCompressionType>,
}

impl Kind {
    /// `None` unless the name is that of a Parquet or CSV file.
    pub fn of(name: &str) -> Option<Self> {
        let csv = itertools::iproduct!([".csv", ".tsv"], COMPRESSIONS);
        let csv = csv.map(|(text, (suffix, how))| (format!("{text}{suffix}"), Some(how)));
        let lower = name.to_ascii_lowercase();
        let mut kinds = csv.chain([(".parquet".to_owned(), None)]);
        let (extension, csv) = kinds.find(|(extension, _)| lower.ends_with(extension))?;
        Some(Self {
            extension: name[name.len() - extension.len()..].to_owned(),
            csv,
        })
    }

    /// Fails unless a file of the `other` kind may be in the same table.
    pub fn expect(&self, other: &Self) -> Result<(), String> {
        let (own, others) = (&self.extension, &other.extension);
        if self == other {
            Ok(())
        } else {
            Err(format!("some files end in {own}, and others in {others}"))
        }
    }
}
