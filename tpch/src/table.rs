use arrow::datatypes::SchemaRef;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};

use crate::parquet_file::{BATCH_ROWS, PART_ROWS, Part};

/// One of the eight TPC-H tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// `region`
    Region,
    /// `nation`
    Nation,
    /// `supplier`
    Supplier,
    /// `customer`
    Customer,
    /// `part`
    Part,
    /// `partsupp`
    PartSupp,
    /// `orders`
    Orders,
    /// `lineitem`
    LineItem,
}

impl Table {
    /// Every table, smallest first.
    pub const ALL: [Self; 8] = [
        Self::Region,
        Self::Nation,
        Self::Supplier,
        Self::Customer,
        Self::Part,
        Self::PartSupp,
        Self::Orders,
        Self::LineItem,
    ];

    /// The table's name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Nation => "nation",
            Self::Supplier => "supplier",
            Self::Customer => "customer",
            Self::Part => "part",
            Self::PartSupp => "partsupp",
            Self::Orders => "orders",
            Self::LineItem => "lineitem",
        }
    }

    /// The table's columns.
    pub fn schema(self) -> SchemaRef {
        match self {
            Self::Region => RegionArrow::schema_ref(),
            Self::Nation => NationArrow::schema_ref(),
            Self::Supplier => SupplierArrow::schema_ref(),
            Self::Customer => CustomerArrow::schema_ref(),
            Self::Part => PartArrow::schema_ref(),
            Self::PartSupp => PartSuppArrow::schema_ref(),
            Self::Orders => OrderArrow::schema_ref(),
            Self::LineItem => LineItemArrow::schema_ref(),
        }
    }

    /// Into how many parts the table is split. It does not depend on the machine.
    pub(crate) fn parts(self, scale: f64) -> i32 {
        // Rows at scale 1, from clause 4.2.5 of the specification.
        let rows = match self {
            Self::Region | Self::Nation => return 1,
            Self::Supplier => 10_000.0,
            Self::Customer => 150_000.0,
            Self::Part => 200_000.0,
            Self::PartSupp => 800_000.0,
            Self::Orders => 1_500_000.0,
            Self::LineItem => 6_000_000.0,
        };
        (rows * scale / PART_ROWS as f64).ceil() as i32
    }

    /// Generates one part, counting from 0.
    pub(crate) fn part(self, scale: f64, part: i32) -> Part {
        macro_rules! reader {
            ($arrow:ident, $generator:ident) => {{
                let generator = $generator::new(scale, part + 1, self.parts(scale));
                Box::new($arrow::new(generator).with_batch_size(BATCH_ROWS))
            }};
        }
        match self {
            Self::Region => reader!(RegionArrow, RegionGenerator),
            Self::Nation => reader!(NationArrow, NationGenerator),
            Self::Supplier => reader!(SupplierArrow, SupplierGenerator),
            Self::Customer => reader!(CustomerArrow, CustomerGenerator),
            Self::Part => reader!(PartArrow, PartGenerator),
            Self::PartSupp => reader!(PartSuppArrow, PartSuppGenerator),
            Self::Orders => reader!(OrderArrow, OrderGenerator),
            Self::LineItem => reader!(LineItemArrow, LineItemGenerator),
        }
    }
}
