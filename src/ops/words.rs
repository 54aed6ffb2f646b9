//! Phrases that the command line and the dashboard share.

use super::{AuditRow, Cleanup, Forgotten, Source};

/// `1 record`, `1,200 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

impl AuditRow {
    /// The run, agent or plain lane that it belongs to.
    pub fn owner(&self) -> String {
        let run = [&self.flow_id, &self.run_id].into_iter().flatten();
        let agent = [&self.agent_id, &self.command_type].into_iter().flatten();
        run.chain(agent).chain(&self.lane).cloned().collect::<Vec<_>>().join("/")
    }

    /// The reason in words. For a duplicate: by which rule, of what, and from when.
    pub fn explanation(&self) -> String {
        let detail = self.detail.as_deref().unwrap_or_default();
        let rule = match self.reason.as_str() {
            "same_slot" => "rule 1: this slot of the run already had this content".to_owned(),
            "unchanged" => "rule 2: unchanged since it was last forwarded".to_owned(),
            "stale" => format!("stale: {detail}"),
            "same_id" => "its id was already forwarded within the lane's window".to_owned(),
            "no_id" => return "it lacks a part of its id".to_owned(),
            "command_id" => "a command with this id was already forwarded".to_owned(),
            "window" => format!("command {detail} was still open, and within the window"),
            "new" => return detail.to_owned(),
            reason if detail.is_empty() => return reason.replace('_', " "),
            reason => return format!("{}: {detail}", reason.replace('_', " ")),
        };
        let Some(original) = &self.duplicate_of else { return rule };
        let run =
            original.run_id.as_ref().map(|run_id| format!(" in run {run_id}")).unwrap_or_default();
        format!("{rule} (row {}{run}, {})", original.id, original.at.format("%F %T UTC"))
    }
}

impl Cleanup {
    /// What it cleans.
    pub fn scope(&self) -> String {
        match (&self.flow_id, &self.run_id) {
            (Some(flow_id), Some(run_id)) => format!("{flow_id}/{run_id}"),
            (Some(flow_id), None) => format!("{flow_id}, all runs"),
            (None, _) => "old rows".to_owned(),
        }
    }
}

impl Forgotten {
    pub(crate) fn in_words(&self) -> String {
        let (ids, slots) = (self.ids.unsigned_abs(), self.slots.unsigned_abs());
        format!("{} and {} of open runs", counted(ids, "remembered id"), counted(slots, "slot"))
    }
}

impl Source {
    /// The mean time between its duplicates. Empty if there were fewer than two.
    pub fn mean_gap(&self) -> String {
        match self.mean_seconds_between_duplicates {
            None => String::new(),
            Some(seconds) if seconds < 1.0 => format!("{:.1} ms", seconds * 1000.0),
            Some(seconds) if seconds < 120.0 => format!("{seconds:.1} s"),
            Some(seconds) => format!("{:.0} min", seconds / 60.0),
        }
    }
}
