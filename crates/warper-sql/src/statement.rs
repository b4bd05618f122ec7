//! Scripts whose statements have numbers, names and roles.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::config::SqlParserOptions;
use datafusion::error::DataFusionError;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;

use crate::{dialect, script};

/// Why a script was not read.
#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    /// A file or folder could not be read.
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    /// A file is not SQL.
    #[error("{0}: {1}")]
    Parse(PathBuf, DataFusionError),
    /// There are only comments, or no files.
    #[error("{0} holds no SQL statement")]
    Empty(PathBuf),
}

/// One statement of a [`Script`].
#[derive(Clone, Debug)]
pub struct Statement {
    /// Its syntax tree.
    pub parsed: Arc<parser::Statement>,
    /// Counts from 1.
    pub number: usize,
    /// Names the statement in messages.
    pub place: String,
    /// From a `-- name:` comment. Otherwise its file's name, with its place among that file's
    /// queries if there are several.
    pub name: String,
    role: Role,
    comments: Vec<String>,
}

impl Statement {
    /// Whether it is a query, or inserts the rows of one.
    pub fn has_query(&self) -> bool {
        self.role != Role::SetUp
    }

    /// Whether it changes tables, views or settings.
    pub fn has_effect(&self) -> bool {
        self.role != Role::Query
    }

    /// The value of each `-- key: value` among the comments before it.
    pub fn notes(&self, key: &str) -> impl Iterator<Item = &str> {
        self.comments.iter().filter_map(move |comment| {
            let (own, value) = comment.split_once(':')?;
            own.trim().eq_ignore_ascii_case(key).then(|| value.trim())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Query,
    InsertOfQuery,
    SetUp,
}

/// Statements, in the order in which they run.
#[derive(Debug)]
pub struct Script {
    /// All of them.
    pub statements: Vec<Statement>,
    syntax: SqlParserOptions,
    /// How many statements came before the first.
    earlier: usize,
    /// The role of each prepared statement, by its name.
    prepared: HashMap<String, Role>,
}

impl Script {
    /// The statements of `sql`, numbered as if `earlier` ones came before.
    pub fn parse(
        sql: &str,
        syntax: SqlParserOptions,
        earlier: usize,
    ) -> Result<Self, DataFusionError> {
        let mut script = Self::empty(syntax, earlier);
        script.add(sql, None)?;
        Ok(script)
    }

    /// A file, or a folder of them.
    pub fn read(path: &Path, syntax: SqlParserOptions) -> Result<Self, ScriptError> {
        let mut script = Self::empty(syntax, 0);
        for file in script::files(path).map_err(|cause| ScriptError::Read(path.into(), cause))? {
            let sql =
                script::read(&file).map_err(|cause| ScriptError::Read(file.clone(), cause))?;
            (script.add(&sql, Some(&file))).map_err(|cause| ScriptError::Parse(file, cause))?;
        }
        if script.statements.is_empty() {
            Err(ScriptError::Empty(path.into()))
        } else {
            Ok(script)
        }
    }

    fn empty(syntax: SqlParserOptions, earlier: usize) -> Self {
        Self {
            statements: Vec::new(),
            syntax,
            earlier,
            prepared: HashMap::new(),
        }
    }

    fn add(&mut self, sql: &str, file: Option<&Path>) -> Result<(), DataFusionError> {
        let first = self.statements.len();
        for (parsed, comments) in dialect::parse(sql, &mut self.syntax)? {
            let number = self.earlier + self.statements.len() + 1;
            let place = match file {
                Some(file) => format!("query {number}, in {}", file.display()),
                None => format!("query {number}"),
            };
            let role = match &parsed {
                parser::Statement::Statement(statement) => self.role_of(statement),
                parser::Statement::Explain(_) => Role::Query,
                _ => Role::SetUp,
            };
            self.statements.push(Statement {
                parsed: parsed.into(),
                number,
                place,
                name: String::new(),
                role,
                comments,
            });
        }
        let stem = file.and_then(Path::file_stem).unwrap_or("query".as_ref());
        name_queries(&mut self.statements[first..], &stem.to_string_lossy());
        Ok(())
    }

    fn role_of(&mut self, statement: &ast::Statement) -> Role {
        use ast::Statement::{Execute, Explain, ExplainTable, Insert, Prepare, Query};
        let key = |name: String| name.trim_matches('"').to_lowercase();
        match statement {
            Query(query) if query.body.as_select().is_some_and(|s| s.into.is_some()) => Role::SetUp,
            Query(_) | Explain { .. } | ExplainTable { .. } => Role::Query,
            Insert(insert) => match insert.source.as_ref().map(|query| query.body.as_ref()) {
                None | Some(ast::SetExpr::Values(_)) => Role::SetUp,
                Some(_) => Role::InsertOfQuery,
            },
            Prepare {
                name, statement, ..
            } => {
                let role = self.role_of(statement);
                self.prepared.insert(key(name.to_string()), role);
                Role::SetUp
            }
            Execute { name, .. } => (name.as_ref())
                .and_then(|name| self.prepared.get(&key(name.to_string())))
                .map_or(Role::Query, |role| *role),
            _ => Role::SetUp,
        }
    }
}

fn name_queries(statements: &mut [Statement], stem: &str) {
    let queries = Vec::from_iter(statements.iter_mut().filter(|own| own.has_query()));
    let is_alone = queries.len() == 1;
    for (query, place) in queries.into_iter().zip(1..) {
        let named = query.notes("name").filter(|name| !name.is_empty()).last();
        query.name = match named {
            Some(name) => name.into(),
            None if is_alone => stem.into(),
            None => format!("{stem}.{place}"),
        };
    }
}
