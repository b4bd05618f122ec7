//! The columns that folders named `key=value` add.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use object_store::ObjectMeta;
use percent_encoding::percent_decode_str;

use crate::Cause;
use crate::csv::spelling::{plain_float, plain_integer};
use crate::csv::values::day;
use crate::listing::Listing;

/// How Hive and Spark, and DuckDB, name the folder of NULL.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

#[derive(Clone, Debug)]
pub struct PartitionColumn {
    pub name: String,
    pub data_type: DataType,
    /// For each file, the value as its folder spells it.
    spellings: Vec<Option<String>>,
}

impl PartitionColumn {
    /// The columns of a table whose files have the columns `stored`.
    pub fn all(listing: &Listing, stored: &Schema) -> Result<Vec<Self>, Cause> {
        let pairs = |file| {
            let folders = listing.folders(file).into_iter();
            folders.filter_map(|folder| folder.split_once('='))
        };
        let keys = |file| pairs(file).map(|(key, _)| key).collect_vec();
        let first: &ObjectMeta = &listing.files[0];
        let names = keys(first);
        if let Some(other) = listing.files.iter().find(|file| keys(file) != names) {
            let (first, other) = (listing.name(first), listing.name(other));
            return Err(format!("{first} and {other} differ in their key=value folders").into());
        }
        if let Some(name) = names.iter().duplicates().next() {
            return Err(format!("two levels of folders give the column '{name}'").into());
        }
        let columns = names.iter().enumerate().map(|(level, &name)| {
            let values = listing.files.iter().map(|file| {
                let (_, value) = pairs(file).nth(level)?;
                (!NULLS.contains(&value)).then(|| value.to_owned())
            });
            let spellings = values.collect_vec();
            // Some writers also store the column in the files, and its type there says whether it
            // is text.
            let own = stored.field_with_name(name);
            let is_text = own.is_ok_and(|field| field.data_type().is_string());
            Self {
                name: name.to_owned(),
                data_type: data_type(&spellings, is_text),
                spellings,
            }
        });
        Ok(columns.collect())
    }

    /// Recomputes the `known` columns for the table's current files.
    pub fn again(known: &[Self], listing: &Listing) -> Result<Vec<Self>, Cause> {
        let mut columns = Self::all(listing, &Schema::empty())?;
        if !(columns.iter().map(|c| &c.name)).eq(known.iter().map(|c| &c.name)) {
            return Err("the table's key=value folders have changed; open it again".into());
        }
        for (
            column,
            Self {
                name, data_type, ..
            },
        ) in columns.iter_mut().zip(known)
        {
            if let Some(value) = column
                .spellings
                .iter()
                .flatten()
                .find(|v| !holds(data_type, v))
            {
                return Err(format!(
                    "the new folder {name}={value} is no {data_type}; open the table again"
                )
                .into());
            }
            column.data_type = data_type.clone();
        }
        Ok(columns)
    }

    pub fn value(&self, file: usize) -> Result<ScalarValue, Cause> {
        let Some(spelling) = &self.spellings[file] else {
            return Ok(ScalarValue::try_new_null(&self.data_type)?);
        };
        let text = percent_decode_str(spelling).decode_utf8();
        let text = text.map_or_else(|_| spelling.clone(), Into::into);
        Ok(ScalarValue::try_from_string(text, &self.data_type)?)
    }

    /// The folder in which DataFusion looks for a file's value. It finds a number only in one
    /// spelling, such as `2.5` and not `2.50`.
    pub fn folder(&self, file: usize, null: &str) -> Result<String, Cause> {
        let value = match &self.spellings[file] {
            None => null.to_owned(),
            Some(_) if self.data_type.is_numeric() => self.value(file)?.to_string(),
            Some(text) => text.clone(),
        };
        Ok(format!("{}={value}", self.name))
    }
}

fn holds(data_type: &DataType, value: &str) -> bool {
    match data_type {
        DataType::Int64 => plain_integer(value).is_some(),
        DataType::Float64 => plain_float(value).is_some() && !value.contains(char::is_alphabetic),
        DataType::Date32 => day(value).is_some(),
        _ => true,
    }
}

fn data_type(spellings: &[Option<String>], is_text: bool) -> DataType {
    let values = || spellings.iter().flatten().map(String::as_str);
    let all_are =
        |data_type| !is_text && values().next().is_some() && values().all(|v| holds(&data_type, v));
    if all_are(DataType::Int64) {
        DataType::Int64
    } else if all_are(DataType::Date32) {
        DataType::Date32
    } else if all_are(DataType::Float64) {
        // As floats, the versions 1.1 and 1.10 would be one value.
        let numbers = values().map(|v| plain_float(v).map(f64::to_bits));
        if numbers.unique().count() == values().unique().count() {
            DataType::Float64
        } else {
            DataType::Utf8
        }
    } else if spellings.contains(&None) {
        DataType::Utf8
    } else {
        // DataFusion's own choice.
        DataType::Dictionary(DataType::UInt16.into(), DataType::Utf8.into())
    }
}
