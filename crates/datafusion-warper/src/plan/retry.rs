/// Whether DataFusion's plan can take over if Warper's plan fails.
///
/// This matters because a plan can skip a bad row by luck, such as a row that divides by zero. That
/// happens when a build side is empty or a row group is pruned. So Warper's plan may fail on a row
/// that DataFusion's plan never reads.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Retry {
    /// Every join ends before the first row is sent, so any failure in a join can be retried.
    Always,
    /// Rows are sent while joins run. Only a failure before the first row can be retried.
    BeforeFirstRow,
    /// The statement cannot run twice, for this reason.
    Never(String),
}

impl Retry {
    pub fn is_possible(&self) -> bool {
        !matches!(self, Self::Never(_))
    }
}
