//! The names of generated workloads.

use std::str::FromStr;

/// The ways to draw a range, from the paper's Table 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeMethod {
    Uniform,
    Logarithmic,
    AroundRow,
    SpanOfRows,
    AroundValue,
}

/// Some of w1 to w5, in equal parts: `w12` is half w1 and half w2.
#[derive(Clone, Debug)]
pub struct Mixture(pub Vec<RangeMethod>);

impl FromStr for Mixture {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let method = |digit| match digit {
            '1' => Some(RangeMethod::Uniform),
            '2' => Some(RangeMethod::Logarithmic),
            '3' => Some(RangeMethod::AroundRow),
            '4' => Some(RangeMethod::SpanOfRows),
            '5' => Some(RangeMethod::AroundValue),
            _ => None,
        };
        let digits = name
            .strip_prefix(['w', 'W'])
            .filter(|digits| !digits.is_empty());
        let methods = digits.and_then(|digits| digits.chars().map(method).collect());
        let message = || {
            format!("unknown workload `{name}`, expected `w1` to `w5` or a mixture such as `w134`")
        };
        methods.map(Self).ok_or_else(message)
    }
}

/// Where a workload's query vectors come from, and how many rows its thresholds keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchKind {
    /// Stored vectors, keeping up to 1% of the rows.
    Rows,
    /// Points midway between two stored vectors, keeping as many.
    Blends,
    /// Stored vectors, keeping 1% to 10%.
    Wide,
}

impl FromStr for SearchKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "rows" => Ok(Self::Rows),
            "blends" => Ok(Self::Blends),
            "wide" => Ok(Self::Wide),
            _ => Err(format!(
                "unknown workload `{name}`; expected one of rows, blends, wide"
            )),
        }
    }
}
