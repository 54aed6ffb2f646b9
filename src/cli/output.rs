//! Tables for people, JSON Lines for scripts, and questions and progress on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use comfy_table::{Attribute, Cell, ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::Exit;
use crate::ops::Listed;

/// Something that can be a row of a table.
pub trait Row: Serialize {
    const COLUMNS: &[&str];

    fn cells(&self) -> Vec<String>;
}

/// Standard output, in the form that was asked for.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn line(self, text: impl Display) -> Result<()> {
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub fn json_lines<T: Serialize>(self, values: &[T]) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for value in values {
            writeln!(out, "{}", printable_json(&serde_json::to_string(value)?))?;
        }
        Ok(out.flush()?)
    }

    /// One result: its JSON, or a sentence.
    pub fn result(self, value: &impl Serialize, sentence: impl Display) -> Result<Exit> {
        if self.json {
            self.json_lines(&[value])
        } else {
            self.line(printable(&sentence.to_string()))
        }?;
        Ok(Exit::Done)
    }

    pub fn list<R: Row>(self, rows: &[R], if_empty: &str) -> Result<Exit> {
        match rows {
            _ if self.json => self.json_lines(rows)?,
            [] => self.line(if_empty)?,
            _ => self.table(rows)?,
        }
        Ok(Exit::Done)
    }

    /// A list that may go on.
    pub fn page<R: Row>(self, listed: &Listed<R>, if_empty: &str) -> Result<Exit> {
        self.list(&listed.rows, if_empty)?;
        if let Some(next) = listed.next {
            note(format_args!(
                "There are more. Use --offset {} for the next, or --limit 0 for all.",
                next.offset
            ));
        }
        Ok(Exit::Done)
    }

    pub fn table<R: Row>(self, rows: &[R]) -> Result<()> {
        let mut table = blank_table();
        table.set_header(
            R::COLUMNS.iter().map(|name| Cell::new(name).add_attribute(Attribute::Bold)),
        );
        table.add_rows(
            rows.iter()
                .map(|row| row.cells().iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
        );
        self.print(table)
    }

    /// A table under a title, if it has any rows.
    pub fn section<R: Row>(self, title: &str, rows: &[R]) -> Result<()> {
        if !rows.is_empty() {
            self.line(format_args!("\n{title}"))?;
            self.table(rows)?;
        }
        Ok(())
    }

    /// Names beside their values. Empty values are left out.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
        let mut table = blank_table();
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
            table.add_row([
                Cell::new(printable(name)).add_attribute(Attribute::Bold),
                Cell::new(printable(&value)),
            ]);
        }
        self.print(table)
    }

    fn print(self, mut table: Table) -> Result<()> {
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.line(table.trim_fmt())
    }
}

fn blank_table() -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table
}

/// Characters that a terminal obeys, or that reorder what it shows.
fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hazard(c) {
            shown.push_str(&escaped(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Users' text as one line that a terminal only displays.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// The same for JSON text, which stays equal JSON.
pub fn printable_json(text: &str) -> String {
    escape(text, |c| {
        if c.is_ascii_whitespace() { " ".to_owned() } else { format!("\\u{:04x}", u32::from(c)) }
    })
}

pub fn time(at: DateTime<Utc>) -> String {
    at.format("%F %T").to_string()
}

pub fn optional(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Asks, on a terminal. A script has said what it wants.
pub fn confirm(question: impl Display, yes: bool) -> Result<()> {
    if yes || !io::stdin().is_terminal() {
        return Ok(());
    }
    ask(question)
}

/// Asks, whatever standard input is.
pub fn ask(question: impl Display) -> Result<()> {
    write!(io::stderr(), "{} [y/N] ", printable(&question.to_string()))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was changed: answer y, or pass --yes");
    }
    Ok(())
}

/// A bar, or a count if the total is not known. It shows only on a terminal, and clears itself.
pub fn progress(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} {eta}",
        None => "{spinner} {msg} {human_pos} {elapsed}",
    };
    animated(total.map_or_else(ProgressBar::no_length, ProgressBar::new), verb, template)
}

pub fn spinner(verb: &'static str) -> ProgressBar {
    animated(ProgressBar::no_length(), verb, "{spinner} {msg} {elapsed}")
}

fn animated(bar: ProgressBar, verb: &'static str, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let bar = bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
