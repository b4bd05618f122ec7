use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::config::SqlParserOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_warper::{StateStore, Warper, WarperOptions, WarperSessionExt};
use object_store::ObjectStore;
use url::Url;
use warper_files::Storage;
use warper_sql::statement::Statement;

use crate::args::Session;
use crate::interrupt::Interrupt;

/// A table's name and location on the command line, and its provider.
type Opened<'a> = (&'a (String, String), Arc<dyn TableProvider>);

/// Two sessions on the same tables: `stock` without Warper, and `ctx` with it.
pub struct Engine {
    pub stock: SessionContext,
    pub ctx: SessionContext,
    pub warper: Warper,
    pub interrupt: Arc<Interrupt>,
    /// The name and location of each table on the command line.
    tables: Vec<(String, String)>,
}

impl Engine {
    pub async fn open(args: &Session, learning: bool) -> Result<Self> {
        let mut builder = Warper::builder().learning(learning).seed(args.seed);
        builder = builder.sketches(!args.no_scans);
        builder = builder.cache_bytes(args.cache.unwrap_or(0));
        if let Some(rows) = args.sample_rows {
            builder = builder.sample_rows(rows as usize);
        }
        if let Some(location) = &args.state {
            ensure!(
                cfg!(feature = "s3") || !location.starts_with("s3://"),
                NO_S3
            );
            builder = builder.state(StateStore::open(location, s3_options())?);
        }
        let warper = builder.build();

        let stock = stock_session(args)?;
        // So that a query on any distance can be compared with its stock plan.
        for function in datafusion_warper::distance_functions() {
            stock.register_udf(Arc::unwrap_or_clone(function));
        }
        let interrupt = Arc::new(Interrupt::default());
        let session = |state: SessionStateBuilder| {
            let state = state.with_physical_optimizer_rule(Arc::clone(&interrupt) as _);
            SessionContext::new_with_state(state.build())
        };
        let plain = || SessionStateBuilder::new_from_existing(stock.state());
        let (stock, ctx) = (
            session(plain()),
            session(plain().with_warper(warper.clone())),
        );
        // The sessions share a catalog, so that Warper forgets a table that either one drops.
        stock.register_catalog_list(Arc::clone(ctx.state().catalog_list()));
        let mut tables = args.table.clone();
        for folder in &args.data {
            let found = warper_files::tables_in(folder)?.into_iter();
            tables.extend(found.map(|(name, path)| (name, path.display().to_string())));
        }
        let storage = match (args.in_memory, args.check_csv) {
            (true, _) => Storage::Memory,
            (false, true) => Storage::CheckedDisk,
            (false, false) => Storage::Disk,
        };
        let engine = Self {
            stock,
            ctx,
            warper,
            interrupt,
            tables,
        };
        for (name, location) in &engine.tables {
            engine.register(name, location, storage).await?;
        }
        Ok(engine)
    }

    /// Recovers from `error` if it may come from a CSV row that was not used to infer its table's
    /// types: those tables of `statements` are opened again with every row checked. Any other error
    /// is returned.
    pub async fn recover<'a>(
        &self,
        error: anyhow::Error,
        statements: impl IntoIterator<Item = &'a Statement>,
    ) -> Result<()> {
        let mut suspects = self.partly_checked(statements).await?;
        suspects.retain(|(_, provider)| {
            warper_files::may_lack_check(provider.as_ref(), error.as_ref())
        });
        if suspects.is_empty() {
            Err(error)
        } else {
            self.check_whole(suspects).await.map(drop)
        }
    }

    /// The tables of `statements` whose types come from a part of their rows.
    pub async fn partly_checked<'a>(
        &self,
        statements: impl IntoIterator<Item = &'a Statement>,
    ) -> Result<Vec<Opened<'_>>> {
        let mut tables = Vec::new();
        for named in &self.tables {
            let provider = self
                .stock
                .table_provider(TableReference::bare(&*named.0))
                .await;
            let provider = provider
                .ok()
                .filter(|own| warper_files::is_partly_checked(own.as_ref()));
            tables.extend(provider.map(|provider| (named, provider)));
        }
        if tables.is_empty() {
            return Ok(tables);
        }
        let mut used = Vec::new();
        for statement in statements {
            used.extend(
                self.ctx
                    .state()
                    .resolve_table_references(&statement.parsed)?,
            );
        }
        tables.retain(|((name, _), _)| used.iter().any(|used| used.table() == name));
        Ok(tables)
    }

    /// Opens `tables` again with every row checked, and says whether that changed any type.
    pub async fn check_whole(&self, tables: Vec<Opened<'_>>) -> Result<bool> {
        let mut has_changed = false;
        for ((name, location), provider) in tables {
            let table = TableReference::bare(name.as_str());
            self.stock.deregister_table(table.clone())?;
            if let Err(refusal) = self.register(name, location, Storage::CheckedDisk).await {
                self.stock.register_table(table, provider)?;
                return Err(refusal);
            }
            has_changed |= self.stock.table_provider(table).await?.schema() != provider.schema();
        }
        Ok(has_changed)
    }

    async fn register(&self, name: &str, location: &str, storage: Storage) -> Result<()> {
        if location.contains("://")
            && let Ok(url) = Url::parse(location)
            && url.scheme() != "file"
        {
            ensure!(
                url.username().is_empty() && url.password().is_none() && url.query().is_none(),
                "table {name}: give credentials in AWS_ variables, not in the URL"
            );
            ensure!(
                url.scheme() == "s3",
                "table {name}: only s3:// URLs can be read"
            );
            self.stock.register_object_store(&url, s3_store(location)?);
        }
        warper_files::register(&self.stock, name, location, storage).await?;
        let table = self
            .stock
            .table_provider(TableReference::bare(name))
            .await?;
        // Naming a remote table on the command line is the consent to read it.
        self.warper.allow_scans(&table);
        Ok(())
    }

    /// Runs a statement for its effect on both sessions, which share tables but not settings.
    pub async fn set_up(&self, statement: &Statement) -> Result<()> {
        let plan = warper_sql::plan_statement(&self.ctx.state(), &statement.parsed).await?;
        let plan = warper_sql::with_reset_of::<WarperOptions>(plan);
        if let LogicalPlan::Statement(_) = plan {
            self.stock.execute_logical_plan(plan.clone()).await?;
        }
        self.ctx.execute_logical_plan(plan).await?.collect().await?;
        Ok(())
    }

    /// The optimized plan of each query, made on all cores.
    pub async fn plans(&self, statements: &[Statement]) -> Result<Vec<LogicalPlan>> {
        let tasks = statements.iter().map(|statement| {
            let (ctx, statement) = (self.ctx.clone(), Arc::clone(&statement.parsed));
            tokio::spawn(async move {
                let plan = warper_sql::plan_query(&ctx, &statement).await?;
                ctx.state().optimize(&plan)
            })
        });
        let mut plans = Vec::new();
        for (task, statement) in tasks.collect::<Vec<_>>().into_iter().zip(statements) {
            plans.push(task.await?.with_context(|| statement.place.clone())?);
        }
        Ok(plans)
    }
}

/// How the session starts out parsing SQL.
pub fn syntax(args: &Session) -> Result<SqlParserOptions> {
    Ok(config(args)?.options().sql_parser.clone())
}

pub fn config(args: &Session) -> Result<SessionConfig> {
    let config = SessionConfig::new().with_information_schema(true);
    let mut config = config.with_option_extension(WarperOptions::default());
    if let Some(partitions) = args.partitions {
        config = config.with_target_partitions(partitions.get().into());
    }
    for (key, value) in &args.set {
        config
            .options_mut()
            .set(key, value)
            .with_context(|| format!("--set {key}"))?;
    }
    Ok(config)
}

fn stock_session(args: &Session) -> Result<SessionContext> {
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = args.memory_limit {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }
    Ok(SessionContext::new_with_config_rt(
        config(args)?,
        runtime.build_arc()?,
    ))
}

const NO_S3: &str = "this build cannot use s3:// URLs; install it with the `s3` feature";

#[cfg(feature = "s3")]
fn s3_store(location: &str) -> Result<Arc<dyn ObjectStore>> {
    let builder = object_store::aws::AmazonS3Builder::from_env();
    Ok(Arc::new(builder.with_url(location).build()?))
}

#[cfg(not(feature = "s3"))]
fn s3_store(location: &str) -> Result<Arc<dyn ObjectStore>> {
    anyhow::bail!("{location}: {NO_S3}")
}

/// The `AWS_` variables, under the names that object stores take them by.
fn s3_options() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(key, value)| {
        let key = key.to_str().filter(|key| key.starts_with("AWS_"))?;
        Some((key.to_ascii_lowercase(), value.into_string().ok()?))
    })
}
