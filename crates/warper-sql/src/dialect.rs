//! Parses scripts in a session's SQL dialect, which a script may change as it goes.

use std::borrow::Cow;

use datafusion::common::config::{Dialect, SqlParserOptions};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{self as syntax, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Token, TokenWithSpan, Tokenizer, Whitespace,
};

const SETTING: &str = "datafusion.sql_parser.dialect";

/// The statements of a script, each with its `--` comments. If the script sets a dialect, `options`
/// is updated to it.
pub fn parse(
    script: &str,
    options: &mut SqlParserOptions,
) -> Result<Vec<(Statement, Vec<String>)>> {
    let script = script.trim_start_matches('\u{feff}');
    // A comment ends only at a line feed, which old Mac files lack.
    let mut text = if script.contains('\n') {
        Cow::Borrowed(script)
    } else {
        script.replace('\r', "\n").into()
    };
    let mut statements = Vec::new();
    loop {
        let syntax = syntax_of(options)?;
        let mut tokens = Vec::new();
        // A tokenizer error counts only if the dialect does not change, since the text after a
        // change may not be valid in this dialect.
        let whole = Tokenizer::new(&*syntax, &text).tokenize_with_location_into_buf(&mut tokens);
        let mut written = tokens.split_inclusive(|token| token.token == Token::SemiColon);
        let change = written.find_map(|own| Some((dialect_set_by(own)?, own.last()?.span.end)));
        match change {
            Some((_, end)) => tokens.retain(|token| token.span.start < end),
            None => whole.map_err(ParserError::from)?,
        }
        let comments = comments_by_statement(&tokens);
        let parser = DFParserBuilder::new(tokens).with_dialect(&*syntax);
        let parser = parser.with_recursion_limit(options.recursion_limit.get());
        statements.extend(
            parser
                .build()?
                .parse_statements()?
                .into_iter()
                .zip(comments),
        );
        let Some((dialect, end)) = change else {
            return Ok(statements);
        };
        (options.dialect, text) = (dialect, blank_before(end, &text).into());
    }
}

/// The `--` comments before each statement, and after its semicolon on the same line. Comments
/// inside a statement are left out, since they describe only its parts.
fn comments_by_statement(tokens: &[TokenWithSpan]) -> Vec<Vec<String>> {
    let (mut all, mut before) = (Vec::<Vec<String>>::new(), Vec::new());
    let (mut is_inside, mut semicolon_line) = (false, None);
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::SemiColon => (is_inside, semicolon_line) = (false, Some(span.start.line)),
            _ if is_inside => {}
            Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => {
                match all.last_mut() {
                    Some(previous) if semicolon_line == Some(span.start.line) => {
                        previous.push(comment.clone())
                    }
                    _ => before.push(comment.clone()),
                }
            }
            Token::Whitespace(_) => {}
            _ => {
                all.push(std::mem::take(&mut before));
                is_inside = true;
            }
        }
    }
    all
}

/// Whether the text typed so far ends in a complete statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typed {
    /// Only spaces and comments.
    Nothing,
    /// A statement, a string or a comment is still open.
    Part,
    /// Statements, each with its semicolon.
    Statements,
}

/// Tells whether `text` is empty, ends within a statement, or ends after one.
pub fn typed(text: &str, options: &SqlParserOptions) -> Result<Typed> {
    let Ok(tokens) = Tokenizer::new(&*syntax_of(options)?, text).tokenize() else {
        return Ok(Typed::Part);
    };
    Ok(match tokens.iter().rfind(|token| !is_space(token)) {
        None => Typed::Nothing,
        Some(Token::SemiColon) => Typed::Statements,
        Some(_) => Typed::Part,
    })
}

fn syntax_of(options: &SqlParserOptions) -> Result<Box<dyn syntax::Dialect>> {
    let dialect = options.dialect;
    dialect_from_str(dialect).ok_or_else(|| plan_datafusion_err!("unknown dialect {dialect}"))
}

fn is_space(token: &Token) -> bool {
    matches!(token, Token::Whitespace(_))
}

/// The dialect that `statement` sets, if any. An unknown name gives `None`, and the session refuses
/// it when the statement runs.
fn dialect_set_by(statement: &[TokenWithSpan]) -> Option<Dialect> {
    let tokens = statement.iter().map(|token| &token.token);
    let mut tokens = tokens.filter(|&token| !is_space(token) && *token != Token::SemiColon);
    let Token::Word(verb) = tokens.next()? else {
        return None;
    };
    let rest = || String::from_iter(tokens.map(Token::to_string)).to_lowercase();
    match verb.keyword {
        Keyword::RESET => (rest() == SETTING).then(Dialect::default),
        Keyword::SET => {
            let rest = rest();
            let value = rest.strip_prefix(SETTING)?;
            let value = value.strip_prefix('=').or(value.strip_prefix("to"))?;
            value.trim_matches(['\'', '"']).parse().ok()
        }
        _ => None,
    }
}

/// Blanks out `text` before `end`. The rest keeps its position, so that errors give the script's
/// own lines and columns.
fn blank_before(end: Location, text: &str) -> String {
    let (lines, columns) = (end.line as usize - 1, end.column as usize - 1);
    let rest = text.splitn(lines + 1, '\n').last().unwrap_or_default();
    let rest = String::from_iter(rest.chars().skip(columns));
    ["\n".repeat(lines), " ".repeat(columns), rest].concat()
}
