/// Whether DataFusion's plan can take over if ours fails.
///
/// DataFusion can skip a row that would fail by luck, as when a build side is empty or a row group
/// is pruned. Another plan may meet that row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Retry {
    /// Every join ends before the first row is sent, so any failure of theirs can be retried.
    Always,
    /// Rows are sent while joins run. Only a failure before the first can be retried.
    BeforeFirstRow,
    /// The statement cannot run twice, for this reason.
    Never(String),
}

impl Retry {
    pub fn is_possible(&self) -> bool {
        !matches!(self, Self::Never(_))
    }
}
