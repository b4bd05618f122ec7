//! An expression that Warper treats as unable to fail really does not fail, even on the extreme
//! values of any type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::array::{
    BinaryArray, BooleanArray, Decimal128Array, Decimal256Array, Float32Array, Float64Array,
    Int8Array, Int16Array, Int32Array, Int64Array, IntervalMonthDayNanoArray, StringArray,
    UInt8Array, UInt64Array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit, i256};
use datafusion::prelude::SessionContext;
use futures::FutureExt;

use crate::shop::{believing, text};
use crate::workload::{stock, with_warper};

/// Each type's least and greatest values, and those next to zero.
fn extremes() -> Vec<ArrayRef> {
    macro_rules! of {
        ($array:ty, $number:ty $(, $other:expr)*) => {
            Arc::new(<$array>::from(vec![<$number>::MIN, <$number>::MAX, 0 as _, 1 as _ $(, $other)*])) as ArrayRef
        };
    }
    let (ints, longs) = (of!(Int32Array, i32, -1), of!(Int64Array, i64, -1));
    let texts = [
        "",
        "é\\",
        "%(",
        "-9223372036854775809",
        "1e999",
        "\u{10FFFF}ß",
    ];
    let texts: ArrayRef = Arc::new(StringArray::from(texts.to_vec()));
    let widest = i256::from_string(&"9".repeat(76)).unwrap();
    let intervals = [IntervalMonthDayNano::MIN, IntervalMonthDayNano::MAX];
    let mut all: Vec<ArrayRef> = vec![
        of!(Int8Array, i8, -1),
        of!(Int16Array, i16, -1),
        of!(UInt8Array, u8),
        of!(UInt32Array, u32),
        of!(UInt64Array, u64),
        of!(Float32Array, f32, f32::NAN, f32::NEG_INFINITY),
        of!(Float64Array, f64, f64::NAN, f64::INFINITY, -0.0, 5e-324),
        Arc::new(Decimal256Array::from(vec![
            -widest,
            widest,
            i256::ZERO,
            i256::MINUS_ONE,
        ])),
        Arc::new(BooleanArray::from(vec![false, true])),
        Arc::new(BinaryArray::from(vec![&[][..], &[0xFF, 0]])),
        Arc::new(IntervalMonthDayNanoArray::from(intervals.to_vec())),
        cast(&texts, &DataType::Utf8View).unwrap(),
    ];
    for (digits, scale) in [
        (3, 0),
        (12, 2),
        (18, 18),
        (30, 0),
        (37, 1),
        (38, 0),
        (38, 38),
        (9, -4),
    ] {
        let most = 10_i128.pow(digits.into()) - 1;
        let decimals = Decimal128Array::from(vec![-most, most, 0, 1, -1]);
        all.push(Arc::new(
            decimals.with_precision_and_scale(digits, scale).unwrap(),
        ));
    }
    for (numbers, data_type) in [
        (&ints, DataType::Date32),
        (&longs, DataType::Date64),
        (&longs, DataType::Timestamp(TimeUnit::Second, None)),
        (
            &longs,
            DataType::Timestamp(TimeUnit::Second, Some("+05:00".into())),
        ),
        (
            &longs,
            DataType::Timestamp(TimeUnit::Nanosecond, Some("+05:00".into())),
        ),
        (&longs, DataType::Time64(TimeUnit::Nanosecond)),
        (&longs, DataType::Duration(TimeUnit::Second)),
    ] {
        let data = numbers.to_data().into_builder().data_type(data_type);
        all.push(make_array(data.build().unwrap()));
    }
    all.extend([ints, longs, texts]);
    all
}

/// A session whose table `t` pairs each of `a` with each of `b`.
struct Pairs {
    stock: SessionContext,
    ours: SessionContext,
}

impl Pairs {
    fn new() -> Self {
        let stock = stock();
        let ours = with_warper(&stock, &believing(|_| Some(5.0)));
        Self { stock, ours }
    }

    fn fill(&self, a: &ArrayRef, b: &ArrayRef) {
        let rows = 0..(a.len() * b.len()) as u32;
        let column = |values: &ArrayRef, step: usize| {
            let picked = rows
                .clone()
                .map(|row| row / step as u32 % values.len() as u32);
            take(values, &UInt32Array::from_iter_values(picked), None).unwrap()
        };
        let ids = Arc::new(UInt32Array::from_iter_values(rows.clone())) as _;
        let columns = [("id", ids), ("a", column(a, b.len())), ("b", column(b, 1))];
        self.stock.deregister_table("t").unwrap();
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        self.stock.register_batch("t", batch).unwrap();
    }

    /// Whether `expr` is planned, and then fails or panics.
    async fn fails(&self, expr: &str) -> bool {
        let planned = async {
            let query = warper_sql::sql(&self.stock, &format!("SELECT {expr} FROM t")).await?;
            query.create_physical_plan().await
        };
        let Ok(Ok(plan)) = AssertUnwindSafe(planned).catch_unwind().await else {
            return false;
        };
        let rows = datafusion::physical_plan::collect(plan, self.stock.task_ctx());
        !matches!(AssertUnwindSafe(rows).catch_unwind().await, Ok(Ok(_)))
    }

    async fn is_taken_for_safe(&self, expr: &str) -> bool {
        let computed =
            format!("SELECT min(id) AS id, count(e) AS n FROM (SELECT id, {expr} AS e FROM t)");
        let computed = match expr.ends_with("FILTER (WHERE true)") {
            true => format!("SELECT id, {expr} AS n FROM t GROUP BY id"),
            false => computed + " GROUP BY id",
        };
        let sql = format!("EXPLAIN SELECT n FROM ({computed}) c JOIN t USING (id)");
        !text(&self.ours, &sql).await.contains("can fail, and")
    }

    /// The `exprs` that fail although Warper treats them as safe, and how many of `exprs` fail in
    /// all.
    async fn mistaken(&self, exprs: impl IntoIterator<Item = String>) -> (Vec<String>, usize) {
        let (mut mistaken, mut failing) = (Vec::new(), 0);
        for expr in exprs {
            if self.fails(&expr).await {
                failing += 1;
                if self.is_taken_for_safe(&expr).await {
                    let types = "SELECT DISTINCT arrow_typeof(a), arrow_typeof(b) FROM t";
                    mistaken.push(format!("{expr} on {}", text(&self.stock, types).await));
                }
            }
        }
        (mistaken, failing)
    }
}

fn listed(exprs: &str) -> impl Iterator<Item = String> {
    exprs.split("; ").map(String::from)
}

#[tokio::test]
async fn no_operator_or_cast_that_fails_on_two_types_is_taken_for_safe() {
    let (pairs, all) = (Pairs::new(), extremes());
    let arithmetic = "a + b; a - b; a * b; a / NULLIF(b, 0); a % NULLIF(b, 0); \
        CASE WHEN b > 0 THEN a / b END; CASE WHEN b < 0 THEN a / b END; \
        CASE WHEN b = 0 THEN NULL ELSE a % b END; CASE WHEN b >= 0 THEN NULL ELSE a / b END";
    let (mut mistaken, mut failing) = (Vec::new(), 0);
    for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        pairs.fill(a, b);
        let to = b.data_type();
        let mut exprs = Vec::from_iter(listed("a < b; a || b; coalesce(a, b)"));
        exprs.extend(["arrow_cast", "arrow_try_cast"].map(|cast| format!("{cast}(a, '{to}')")));
        if a.data_type().is_numeric() && to.is_numeric() {
            exprs.extend(listed(arithmetic));
        }
        let (own, count) = pairs.mistaken(exprs).await;
        mistaken.extend(own);
        failing += count;
    }
    assert!(mistaken.is_empty(), "{}", mistaken.join("\n"));
    assert!(failing > 500, "{failing}");
}

#[tokio::test]
async fn no_function_that_fails_on_some_type_is_taken_for_safe() {
    let pairs = Pairs::new();
    let unary = "abs ascii atan bit_length btrim cbrt ceil character_length cos degrees exp floor \
        initcap isnan iszero ln log10 log2 lower ltrim make_array md5 octet_length radians reverse \
        rtrim sha256 signum sin sqrt struct tan to_hex upper";
    let binary = "atan2 btrim concat concat_ws contains ends_with greatest least levenshtein nanvl \
        nullif nvl starts_with strpos";
    let others = "-a; a / 7; a / -1; a % -1; 7 / NULLIF(a, 0); a & b; a - b; a LIKE 'a%\\'; a ~ 'a+b'; \
        a BETWEEN b AND b; a IN (b, a); replace(a, b, a); translate(a, b, 'x'); array_has([a], b); \
        regexp_like(a, '(', 'x'); split_part(a, '', 1); split_part(a, 'a', 0); substr(a, 2, -1)";
    let mut exprs = Vec::from_iter(listed(others));
    exprs.extend(unary.split(' ').map(|name| format!("{name}(a)")));
    exprs.extend(binary.split(' ').map(|name| format!("{name}(a, b)")));
    for name in ["avg", "bit_xor", "bool_or", "max", "sum"] {
        exprs.push(format!("{name}(a) FILTER (WHERE true)"));
    }
    for part in [
        "year", "quarter", "month", "week", "day", "dow", "doy", "hour", "minute",
    ] {
        exprs.push(format!("date_part('{part}', a)"));
    }
    for at in [
        i64::MIN,
        -i64::from(i32::MAX),
        -1,
        0,
        i32::MAX.into(),
        i64::MAX,
    ] {
        let calls = "left(a, #); right(a, #); substr(a, #); substr(a, #, #); split_part(a, 'a', #); \
            substr_index(a, 'a', #); array_element([a], #)";
        exprs.extend(listed(&calls.replace('#', &at.to_string())));
    }
    let (mut mistaken, mut failing) = (Vec::new(), 0);
    for values in extremes() {
        pairs.fill(&values, &values);
        let (own, count) = pairs.mistaken(exprs.clone()).await;
        mistaken.extend(own);
        failing += count;
    }
    assert!(mistaken.is_empty(), "{}", mistaken.join("\n"));
    assert!(failing > 100, "{failing}");
}

#[tokio::test]
async fn the_usual_expressions_and_guards_are_taken_for_safe() {
    let (pairs, all) = (Pairs::new(), extremes());
    let of = |name: &str| {
        all.iter()
            .find(|values| values.data_type().to_string() == name)
    };
    for (a, b, exprs) in [
        (
            "Int64",
            "Int32",
            "a + a; a * b; a / 7; a % 7; a % NULLIF(b, 0); 9 / NULLIF(a, 0); b / NULLIF(a, 0); \
            CASE WHEN b > 0 THEN a / b END; CASE WHEN a = 0 THEN 0 ELSE b / a END; log10(a); \
            CAST(a AS VARCHAR); to_hex(a); coalesce(a, b)",
        ),
        (
            "Decimal128(12, 2)",
            "Int32",
            "a * a; a + b; a / 3; a / NULLIF(a, 0); a % NULLIF(a, 0)",
        ),
        (
            "Float64",
            "Date32",
            "a / a; -a; ln(a); log2(a); exp(a); abs(a); floor(a); ceil(a); tan(a); signum(a); \
            TRY_CAST(a AS INT); date_part('year', b); date_part('week', b)",
        ),
        (
            "Utf8View",
            "Utf8",
            "a || b; upper(a); initcap(a); substr(a, 2, 3); left(a, 1); right(a, -1); a ~ 'a+b'; \
            split_part(a, 'a', 1); replace(a, b, a); translate(a, b, 'x'); levenshtein(a, b); \
            TRY_CAST(a AS INT)",
        ),
    ] {
        pairs.fill(of(a).unwrap(), of(b).unwrap());
        for expr in listed(exprs) {
            assert!(pairs.is_taken_for_safe(&expr).await, "{expr}");
            assert!(!pairs.fails(&expr).await, "{expr}");
        }
    }
}
