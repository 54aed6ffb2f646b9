//! Forwarded and duplicate messages over time, as stacked bars in SVG.

use chrono::{DateTime, Utc};
use maud::{Markup, html};

use super::layout::number;
use crate::ops::Bucket;
use crate::rules::Span;

const BARS: i64 = 60;
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 190.0;
/// Room for the labels at the left and above.
const LEFT: f64 = 64.0;
const TOP: f64 = 10.0;

/// The whole minutes that each bar of a period covers.
pub fn step(period: Span) -> Span {
    Span::seconds(period.0.as_secs().div_ceil(60 * BARS.unsigned_abs()).max(1) * 60)
}

pub fn traffic(buckets: &[Bucket], step: Span) -> Markup {
    let seconds = step.0.as_secs() as i64;
    let first = Utc::now().timestamp() / seconds - BARS + 1;
    let top = ceiling(
        buckets.iter().map(|bucket| bucket.forwarded + bucket.duplicates).max().unwrap_or(0),
    );
    let slot = (WIDTH - LEFT) / BARS as f64;
    let (x, height) =
        (|bar: i64| LEFT + bar as f64 * slot, |count: i64| count as f64 / top as f64 * HEIGHT);
    let clock = if seconds * BARS > 86_400 { "%b %-d %H:%M" } else { "%H:%M" };
    let bars = buckets.iter().map(|bucket| (bucket.at.timestamp() / seconds - first, bucket));
    html! {
        svg.chart viewBox={ "0 0 " (WIDTH) " " (TOP + HEIGHT + 26.0) } role="img" aria-label="Forwarded and duplicate messages over time" {
            @for count in (0..=4).map(|quarter| top * quarter / 4) {
                @let y = TOP + HEIGHT - height(count);
                line x1=(LEFT) x2=(WIDTH) y1=(y) y2=(y) {}
                text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (number(count)) }
            }
            @for bar in (5..BARS).step_by(10) {
                @let at = DateTime::from_timestamp((first + bar) * seconds, 0).unwrap_or_default();
                text x=(x(bar) + slot / 2.0) y=(TOP + HEIGHT + 20.0) text-anchor="middle" { (at.format(clock)) }
            }
            @for (bar, bucket) in bars.filter(|(bar, _)| (0..BARS).contains(bar)) {
                @let (lower, upper) = (height(bucket.forwarded), height(bucket.duplicates));
                g {
                    title { (bucket.at.format("%F %H:%M UTC: ")) (number(bucket.forwarded)) " forwarded, " (number(bucket.duplicates)) " duplicates" }
                    rect.forwarded x=(x(bar) + 1.5) y=(TOP + HEIGHT - lower) width=(slot - 3.0) height=(lower) rx="1.5" {}
                    rect.duplicates x=(x(bar) + 1.5) y=(TOP + HEIGHT - lower - upper) width=(slot - 3.0) height=(upper) rx="1.5" {}
                }
            }
        }
    }
}

/// The least top of the scale that holds `most` and has round quarters.
fn ceiling(most: i64) -> i64 {
    let mut tops = (0..17).flat_map(|power| [4, 8, 12, 20].map(|top| top * 10_i64.pow(power)));
    tops.find(|&top| top >= most).unwrap_or(most)
}
