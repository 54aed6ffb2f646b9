//! Finds and lists runs, and what an incomplete one lacks.

use serde::{Deserialize, Serialize};
use sqlx::{query_file, query_file_as};

use super::runs::RunRow;
use super::stores::RunStore;
use super::{Listed, Window};
use crate::fault::Result;
use crate::message::event::Missing;
use crate::message::{Key, Kind, RunName, Space};
use crate::rules::{Gaps, Run, RunState};

/// Slots read at a time when looking for gaps.
const GAP_PAGE: usize = 100_000;
/// An event lists this many gaps of each kind, and this many open subflows.
const LISTED_IN_EVENT: u32 = 100;

/// Which runs to list. Each field that is set narrows them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFilter {
    pub flow: Option<String>,
    pub state: Option<RunState>,
    /// Only runs that are open or stalled.
    pub incomplete: bool,
    /// Subflows too, and not only top-level runs.
    pub subflows: bool,
    /// Only the subflows of this flow's `parent_run`, the incomplete ones first.
    pub parent_flow: Option<String>,
    pub parent_run: Option<String>,
}

impl RunFilter {
    pub fn under(parent: &RunName) -> Self {
        let RunName { flow_id, run_id } = parent.clone();
        Self { parent_flow: Some(flow_id), parent_run: Some(run_id), ..Self::default() }
    }
}

/// Numbers that a run has not had, with both ends included.
#[derive(Debug, Serialize)]
pub struct Gap {
    /// `seq` or `page`.
    pub of: &'static str,
    pub from: u64,
    pub to: u64,
}

impl<Access> RunStore<'_, Access> {
    pub async fn find(self, name: &RunName) -> Result<Option<Run>> {
        Ok(self.tx.runs().load(&[name.key()]).await?.get(name.key()).cloned())
    }

    /// Newest first.
    pub async fn list(self, filter: &RunFilter, window: Window) -> Result<Listed<Run>> {
        let parent_run = filter.parent_run.clone().unwrap_or_else(RunName::default_run);
        let parent =
            filter.parent_flow.as_ref().map(|flow_id| RunName::new(flow_id, parent_run).key().0);
        let select = query_file_as!(
            RunRow,
            "src/ledger/sql/runs/list.sql",
            filter.flow,
            filter.state.map(RunState::as_str),
            filter.incomplete,
            filter.subflows,
            parent,
            window.to_fetch(),
            window.to_skip(),
        );
        Ok(window.of(select.fetch_all(self.tx.sql()).await?).map(Run::from))
    }

    /// Everything that is known about why a run has not completed.
    pub async fn missing(self, run: &Run) -> Result<Missing> {
        let (seq_gaps, page_gaps) =
            self.tx.runs().gaps_by_kind(run, LISTED_IN_EVENT as usize).await?;
        let subflows = self
            .tx
            .runs()
            .list(&RunFilter::under(&run.name), Window::first(LISTED_IN_EVENT))
            .await?;
        let open = subflows.rows.into_iter().filter(|run| run.completed_at.is_none());
        let letters =
            query_file!("src/ledger/sql/letters/of_run.sql", run.name.flow_id, run.name.run_id);
        let letters = letters.fetch_one(self.tx.sql()).await?;
        Ok(Missing {
            seq_gaps,
            page_gaps,
            open_subflows: open.map(|run| run.name).collect(),
            dead_letters: letters.count.unsigned_abs(),
            dead_letter_ids: letters.first_ids,
            ..run.missing()
        })
    }

    /// Those in `seq` come first, each kind in ascending order.
    pub async fn list_gaps(self, run: &Run, window: Window) -> Result<Listed<Gap>> {
        let most = (window.to_skip() + window.to_fetch()) as usize;
        let (of_seq, of_pages) = self.tx.runs().gaps_by_kind(run, most).await?;
        let named = |of| move |[from, to]: [u64; 2]| Gap { of, from, to };
        let all =
            of_seq.into_iter().map(named("seq")).chain(of_pages.into_iter().map(named("page")));
        Ok(window.of(all.skip(window.offset as usize).collect()))
    }

    async fn gaps_by_kind(self, run: &Run, most: usize) -> Result<(Vec<[u64; 2]>, Vec<[u64; 2]>)> {
        let (missing, expected) = (run.missing(), run.expected.unwrap_or_default());
        let (mut of_seq, mut of_pages) = (Vec::new(), Vec::new());
        if missing.records > 0 || missing.expected {
            of_seq = self
                .tx
                .runs()
                .gaps(run, Kind::Record, Space::Seq, most)
                .await?
                .finish(expected.records);
        }
        if missing.pages > 0 || missing.expected {
            for space in [Space::Id, Space::Seq] {
                of_pages.extend(
                    self.tx.runs().gaps(run, Kind::Page, space, most).await?.finish(expected.pages),
                );
            }
        }
        Ok((of_seq, of_pages))
    }

    async fn gaps(self, run: &Run, kind: Kind, space: Space, most: usize) -> Result<Gaps> {
        let (mut gaps, mut from) = (Gaps::new(most), 0);
        let last = Key::numbered(kind, space, i64::MAX.unsigned_abs());
        while !gaps.is_full() {
            let first = Key::numbered(kind, space, from);
            let select = query_file!(
                "src/ledger/sql/slots/numbered.sql",
                run.name.key().0,
                first.as_bytes(),
                last.as_bytes(),
                GAP_PAGE as i64,
            );
            let page = select.fetch_one(self.tx.sql()).await?;
            for (number, &following) in Key::numbers(&page.slots).zip(&page.following) {
                from = number + 1 + u64::from(following.unsigned_abs());
                for number in number..from {
                    gaps.push(number);
                }
            }
            if page.following.len() < GAP_PAGE {
                break;
            }
        }
        Ok(gaps)
    }
}
