//! The frame around every page, and the pieces that pages share. maud escapes all that it is given.

use chrono::{DateTime, Utc};
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, html};

use super::{Site, if_quick};
use crate::message::RunName;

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
    pub section: &'static str,
    pub title: String,
    pub content: Markup,
}

impl Page {
    pub fn new(section: &'static str, title: impl Into<String>, content: Markup) -> Self {
        Self { section, title: title.into(), content }
    }

    pub async fn render(self, site: &Site) -> Markup {
        let (lanes, lane_problems) =
            tokio::join!(if_quick(site.ops.outbox()), if_quick(site.ops.lane_problems()));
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
                        div #problems data-live {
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
                        (self.content)
                    }
                }
            }
        }
    }
}

/// A path with those of the parameters that have a value.
pub fn link(path: &str, params: &[(&str, Option<&str>)]) -> String {
    let given = params.iter().filter_map(|&(name, value)| Some((name, value?)));
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    )
}

pub fn run_link(path: &str, name: &RunName) -> String {
    link(path, &[("flow_id", Some(&name.flow_id)), ("run_id", Some(&name.run_id))])
}

pub fn run_anchor(flow_id: &Option<String>, run_id: &Option<String>) -> Markup {
    let name = flow_id
        .as_ref()
        .zip(run_id.as_ref())
        .map(|(flow_id, run_id)| RunName::new(flow_id, run_id));
    html! { @if let Some(name) = name { a href=(run_link("/run", &name)) { (name) } } }
}

pub fn badge(word: &str) -> Markup {
    let tone = match word {
        "ready" | "completed" | "forwarded" | "applied" => "good",
        "open" | "pending" | "sent" | "running" => "busy",
        "stalled" | "duplicate" | "forced" | "ambiguous" | "unroutable" | "run_closed" => "warn",
        "closed" | "ignored" | "cancelled" | "discarded" | "gone" => "calm",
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

/// Text fields and one choice, as a form that reloads the page.
pub fn filters(
    fields: &[(&str, &str, &Option<String>)],
    choice: Option<(&str, Vec<&str>, Option<&str>)>,
) -> Markup {
    html! {
        form.filters role="search" {
            @for (name, label, value) in fields {
                label { (label) input type="search" name=(name) value=[value]; }
            }
            @if let Some((name, options, chosen)) = choice {
                label.choice { (name) select name=(name) {
                    option value="" { "any" }
                    @for option in options { option value=(option) selected[chosen == Some(option)] { (option.replace('_', " ")) } }
                } }
            }
            button { "Filter" }
        }
    }
}
