use std::path::Path;

use tpcdsgen::config::{Session, Table};
use warper_output::OutputFolder;

use crate::parquet_file::{self, BATCH_ROWS, PART_ROWS, Part};
use crate::{Result, TpchError};

/// The 24 tables of TPC-DS at one scale factor. Generation runs on rayon's current pool.
#[derive(Clone, Debug)]
pub struct Tpcds {
    session: Session,
}

impl Tpcds {
    /// Below this, there are too few items for the lines of one sale to differ.
    pub const MIN_SCALE: f64 = *crate::scales::TPCDS.start();

    /// The largest that the specification lists.
    pub const MAX_SCALE: f64 = *crate::scales::TPCDS.end();

    /// At scale 1, `store_sales` has 2.9 million rows.
    pub fn new(scale: f64) -> Result<Self> {
        let builder = Session::default().into_builder().with_scale_factor(scale);
        let in_range = (Self::MIN_SCALE..=Self::MAX_SCALE).contains(&scale);
        let session = in_range.then(|| builder.build().ok()).flatten();
        let session = session.ok_or(TpchError::TpcdsScale(scale))?;
        Ok(Self { session })
    }

    /// Writes every table to `folder`. It writes nothing if that would replace a file that it did
    /// not write.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let tables = (Table::values().iter().copied()).filter(|&t| t != Table::DbgenVersion);
        let name = |table: Table| parquet_file::name(table.get_name());
        let folder = OutputFolder::claim(folder, tables.clone().map(name))?;
        for table in tables {
            let units = self.session.get_scaling().get_row_count(table);
            let parts = units.div_ceil(units_in_a_part(table)) as usize;
            let schema = self.part(table, 0).schema();
            folder.stream(&name(table), |file| {
                parquet_file::write(file, schema, parts, |part| self.part(table, part))
            })?;
        }
        Ok(())
    }

    /// Generates one part, counting from 0.
    fn part(&self, table: Table, part: usize) -> Part {
        let (part, units) = (part as u64, units_in_a_part(table));
        macro_rules! reader {
            ($($table:ident: $arrow:ident),* $(,)?) => {
                match table {
                    $(Table::$table => Box::new(
                        tpcdsgen_arrow::$arrow::new(self.session.clone())
                            .with_source_row_range(part * units + 1, (part + 1) * units)
                            .with_batch_size(BATCH_ROWS),
                    ),)*
                }
            };
        }
        reader! {
            CallCenter: CallCenterArrow,
            CatalogPage: CatalogPageArrow,
            CatalogReturns: CatalogReturnsArrow,
            CatalogSales: CatalogSalesArrow,
            Customer: CustomerArrow,
            CustomerAddress: CustomerAddressArrow,
            CustomerDemographics: CustomerDemographicsArrow,
            DateDim: DateDimArrow,
            DbgenVersion: DbgenVersionArrow,
            HouseholdDemographics: HouseholdDemographicsArrow,
            IncomeBand: IncomeBandArrow,
            Inventory: InventoryArrow,
            Item: ItemArrow,
            Promotion: PromotionArrow,
            Reason: ReasonArrow,
            ShipMode: ShipModeArrow,
            Store: StoreArrow,
            StoreReturns: StoreReturnsArrow,
            StoreSales: StoreSalesArrow,
            TimeDim: TimeDimArrow,
            Warehouse: WarehouseArrow,
            WebPage: WebPageArrow,
            WebReturns: WebReturnsArrow,
            WebSales: WebSalesArrow,
            WebSite: WebSiteArrow,
        }
    }
}

/// How many of the generator's units make one part. For sales and returns a unit is an order, which
/// has about a dozen rows of sales and about one of returns.
fn units_in_a_part(table: Table) -> u64 {
    match table {
        Table::StoreSales | Table::CatalogSales | Table::WebSales => PART_ROWS / 12,
        _ => PART_ROWS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_out_of_range_is_refused() {
        for scale in [0.001, -1.0, f64::NAN, f64::INFINITY] {
            let error = Tpcds::new(scale).unwrap_err().to_string();
            assert!(error.starts_with("the TPC-DS scale must be from 0.01 to 100000"));
        }
    }
}
