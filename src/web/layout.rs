//! The frame around every page, and the pieces that pages share. maud escapes all that it is given.

use axum::http::Uri;
use chrono::{DateTime, Utc};
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;

use super::query::{fields, filtered, from_offset};
use super::{Site, if_quick};
use crate::message::RunName;
use crate::ops::Window;

const SECTIONS: [(&str, &str); 7] = [
    ("/", "Overview"),
    ("/runs", "Runs"),
    ("/commands", "Commands"),
    ("/dead-letters", "Dead letters"),
    ("/audit", "Audit"),
    ("/cleanups", "Cleanups"),
    ("/lanes", "Lanes"),
];

/// A page within one of the sections.
pub struct Page {
    section: &'static str,
    title: String,
    /// A search form, which a refresh leaves alone.
    form: Markup,
    content: Markup,
    is_live: bool,
}

impl Page {
    /// The script keeps its content fresh.
    pub fn live(section: &'static str, title: impl Into<String>, content: Markup) -> Self {
        Self { section, title: title.into(), form: html! {}, content, is_live: true }
    }

    /// Its content has a form that is being filled in, or is the answer to one.
    pub fn still(section: &'static str, title: impl Into<String>, content: Markup) -> Self {
        Self { is_live: false, ..Self::live(section, title, content) }
    }

    pub fn below(self, form: Markup) -> Self {
        Self { form, ..self }
    }

    pub async fn render(self, site: &Site) -> Markup {
        let (lanes, lane_problems) =
            tokio::join!(if_quick(site.vitals.outbox()), if_quick(site.vitals.lane_problems()));
        let problems = site.worker.health.problems();
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · flowgate" }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/style.css";
                    script src="/assets/app.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to content" }
                    header {
                        a.brand href="/" { img src="/assets/icon.svg" alt="" width="24" height="24"; "flowgate" }
                        nav aria-label="Sections" {
                            @for (key, (path, name)) in (1..).zip(SECTIONS) {
                                a href=(path) aria-keyshortcuts=(key) aria-current=[(path == self.section).then_some("page")] {
                                    (name) kbd aria-hidden="true" { (key) }
                                }
                            }
                        }
                        footer {
                            div #status data-live role="status" {
                                @if problems.is_empty() { (badge("ready")) } @else { (badge("not ready")) }
                                span.muted { (site.ops.config().namespace) }
                            }
                            button #theme type="button" { "Switch theme" }
                        }
                    }
                    main #main {
                        h1 { (self.title) }
                        p.notice.bad #stale aria-live="assertive" hidden {}
                        div #problems data-live {
                            @if lanes.is_none() { p.notice.bad { "PostgreSQL does not say whether delivery is blocked." } }
                            @for (lane, problem) in lane_problems.iter().flatten() {
                                @if let Some(problem) = problem {
                                    p.notice.bad role="alert" { strong { "Lane " (lane) ": " } (problem) }
                                }
                            }
                            @for lane in lanes.iter().flatten() {
                                @if let Some(why) = &lane.blocked {
                                    p.notice.bad role="alert" {
                                        strong { "Delivery is blocked in lane " (lane.lane) ": " } (why) ". See " code { "flowgate outbox" } "."
                                    }
                                }
                            }
                            @if !problems.is_empty() {
                                ul.notice.bad { @for problem in &problems { li { (problem) } } }
                            }
                        }
                        (self.form)
                        div #content data-live[self.is_live] { (self.content) }
                    }
                }
            }
        }
    }
}

pub fn run_anchor(flow_id: &Option<String>, run_id: &Option<String>) -> Markup {
    let name = flow_id
        .as_ref()
        .zip(run_id.as_ref())
        .map(|(flow_id, run_id)| RunName::new(flow_id, run_id));
    html! { @if let Some(name) = name { a href=(filtered("/run", &name)) { (name) } } }
}

pub fn badge(word: &str) -> Markup {
    let tone = match word {
        "ready" | "completed" | "forwarded" | "applied" => "good",
        "queued" | "open" | "pending" | "sent" | "running" => "busy",
        "parked" | "stalled" | "duplicate" | "forced" | "ambiguous" | "unroutable"
        | "run_closed" => "warn",
        "forgotten" | "erased" | "closed" | "ignored" | "cancelled" | "discarded" | "gone" => {
            "calm"
        }
        _ => "bad",
    };
    html! { span.badge.(tone) { (word.replace('_', " ")) } }
}

pub fn number(count: i64) -> String {
    HumanCount(count.unsigned_abs()).to_string()
}

/// How long ago, with the exact time on hover.
pub fn ago(at: DateTime<Utc>) -> Markup {
    let words = match (Utc::now() - at).num_seconds() {
        ..5 => "just now".to_owned(),
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    html! { time datetime=(at.to_rfc3339()) title=(at.format("%F %T UTC")) { (words) } }
}

/// A table, or the hint if it has no rows. A heading that starts with `#` is over numbers.
/// On a narrow screen each row becomes a block, so that no button is out of sight.
pub fn table<R>(
    headings: &[&str],
    rows: &[R],
    hint: Markup,
    cells: impl Fn(&R) -> Markup,
) -> Markup {
    html! {
        @if rows.is_empty() {
            div.empty { (hint) }
        } @else {
            div.scroll { table {
                thead { tr { @for heading in headings {
                    th.num[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { @for row in rows { tr { (cells(row)) } } }
            } }
        }
    }
}

/// Links to the rows before and after this window.
pub fn pager(uri: &Uri, window: Window, next: Option<Window>) -> Markup {
    html! {
        @if window.offset > 0 || next.is_some() {
            div.actions {
                @if window.offset > 0 { a.button rel="prev" href=(from_offset(uri, window.offset.saturating_sub(window.limit))) { "Previous" } }
                @if let Some(next) = next { a.button rel="next" href=(from_offset(uri, next.offset)) { "More" } }
            }
        }
    }
}

/// A field with a few values to choose from.
pub type Choice = Option<(&'static str, Vec<&'static str>)>;

pub fn choice(name: &'static str, options: impl IntoIterator<Item = &'static str>) -> Choice {
    Some((name, options.into_iter().collect()))
}

/// A form with these text fields and their labels. Any other field of the filter is shown, and can be taken off.
pub fn filters(
    path: &str,
    filter: &impl Serialize,
    labelled: &[(&str, &str)],
    choice: Choice,
) -> Markup {
    let set = fields(filter);
    let value_of =
        |wanted: &str| set.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let has_input = |name: &str| {
        labelled.iter().any(|field| field.0 == name) || choice.iter().any(|choice| choice.0 == name)
    };
    html! {
        form.filters role="search" action=(path) {
            @for (name, label) in labelled {
                label { (label) input type="search" name=(name) value=[value_of(name)]; }
            }
            @if let Some((name, options)) = &choice {
                label.choice { (name) select name=(name) {
                    option value="" { "any" }
                    @for option in options { option value=(option) selected[value_of(name) == Some(option)] { (option.replace('_', " ")) } }
                } }
            }
            @for (name, value) in set.iter().filter(|(name, _)| !has_input(name)) {
                label.also { input type="checkbox" name=(name) value=(value) checked; (name.replace('_', " ")) @if value != "true" { ": " (value) } }
            }
            button { "Search" }
        }
    }
}
