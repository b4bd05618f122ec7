use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::common::config::SqlParserOptions;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;
use warper_sql::{dialect, script};

pub struct Statement {
    pub parsed: Arc<parser::Statement>,
    /// Counts from 1.
    pub number: usize,
    /// Names the statement in messages.
    pub place: String,
}

impl Statement {
    /// Whether it changes tables, views or settings, and returns no rows to time.
    pub fn is_set_up(&self) -> bool {
        use ast::Statement::{Execute, Explain, ExplainTable, Query};
        match self.parsed.as_ref() {
            parser::Statement::Statement(statement) => match statement.as_ref() {
                Query(query) => query.body.as_select().is_some_and(|s| s.into.is_some()),
                other => !matches!(other, Execute { .. } | Explain { .. } | ExplainTable { .. }),
            },
            other => !matches!(other, parser::Statement::Explain(_)),
        }
    }
}

/// Statements, in the order in which they run.
pub struct Script {
    pub statements: Vec<Statement>,
    syntax: SqlParserOptions,
    /// How many statements came before the first.
    earlier: usize,
}

impl Script {
    pub fn parse(sql: &str, syntax: SqlParserOptions, earlier: usize) -> Result<Self> {
        let mut script = Self {
            statements: Vec::new(),
            syntax,
            earlier,
        };
        script.add(sql, None)?;
        Ok(script)
    }

    /// A file, or a folder of them.
    pub fn read(path: &Path, syntax: SqlParserOptions) -> Result<Self> {
        let mut script = Self::parse("", syntax, 0)?;
        let files =
            script::files(path).with_context(|| format!("cannot read {}", path.display()))?;
        for file in files {
            let sql =
                script::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            script
                .add(&sql, Some(&file))
                .with_context(|| file.display().to_string())?;
        }
        ensure!(
            !script.statements.is_empty(),
            "{} holds no SQL statement",
            path.display()
        );
        Ok(script)
    }

    fn add(&mut self, sql: &str, file: Option<&Path>) -> Result<()> {
        for parsed in dialect::parse(sql, &mut self.syntax)? {
            let number = self.earlier + self.statements.len() + 1;
            let place = match file {
                Some(file) => format!("query {number}, in {}", file.display()),
                None => format!("query {number}"),
            };
            self.statements.push(Statement {
                parsed: parsed.into(),
                number,
                place,
            });
        }
        Ok(())
    }
}
