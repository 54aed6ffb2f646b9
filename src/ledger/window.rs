//! One page of a list.

use serde::Deserialize;

/// Which rows of a list are wanted.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Window {
    pub limit: u32,
    /// How many rows to pass over first.
    pub offset: u32,
}

/// The rows of a list that lie in a [`Window`].
#[derive(Debug)]
pub struct Listed<T> {
    pub rows: Vec<T>,
    /// The window that follows, if the list goes on.
    pub next: Option<Window>,
}

impl Default for Window {
    fn default() -> Self {
        Self::first(100)
    }
}

impl Window {
    pub const ALL: Self = Self::first(u32::MAX);

    pub const fn first(limit: u32) -> Self {
        Self { limit, offset: 0 }
    }

    /// For a query's `LIMIT`. The one row more shows whether the list goes on.
    pub(super) fn to_fetch(self) -> i64 {
        i64::from(self.limit) + 1
    }

    pub(super) fn to_skip(self) -> i64 {
        self.offset.into()
    }

    /// Takes what a query has fetched.
    pub(super) fn of<T>(self, mut rows: Vec<T>) -> Listed<T> {
        let has_more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = Self { offset: self.offset.saturating_add(self.limit), ..self };
        Listed { rows, next: has_more.then_some(next) }
    }
}

impl<T> Listed<T> {
    pub(crate) fn map<U>(self, change: impl FnMut(T) -> U) -> Listed<U> {
        Listed { rows: self.rows.into_iter().map(change).collect(), next: self.next }
    }
}
