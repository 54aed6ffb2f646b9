//! Which lanes a worker should ask others for.
//!
//! The partitions of each lane are spread evenly, and then the lanes as a whole. Every step makes
//! the spread more even, so the asking comes to an end.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::ledger::lanes::{LaneState, WorkerId};

/// How many lanes each worker has, counting those that it has asked for.
#[derive(Default)]
struct Shares<'a> {
    by_lane: HashMap<(WorkerId, &'a str), i32>,
    in_all: HashMap<WorkerId, i32>,
}

impl<'a> Shares<'a> {
    fn add(&mut self, worker: WorkerId, lane: &'a LaneState, change: i32) {
        *self.by_lane.entry((worker, lane.name.whole())).or_default() += change;
        *self.in_all.entry(worker).or_default() += change;
    }

    /// Of this lane's partitions, and of all lanes.
    fn of(&self, worker: WorkerId, lane: &LaneState) -> (i32, i32) {
        let of_lane = self.by_lane.get(&(worker, lane.name.whole()));
        (of_lane.copied().unwrap_or(0), self.in_all.get(&worker).copied().unwrap_or(0))
    }
}

/// `workers_for` says how many workers can serve a lane. Nobody asks for more than an even share of
/// it, so that several who start at once do not take from each other.
pub fn to_ask<'a>(
    me: WorkerId,
    lanes: &[&'a LaneState],
    workers_for: impl Fn(&str) -> usize,
) -> Vec<&'a LaneState> {
    let (mut shares, mut sizes, mut theirs) = (Shares::default(), HashMap::new(), Vec::new());
    for &lane in lanes {
        *sizes.entry(lane.name.whole()).or_insert(0_usize) += 1;
        let Some(holder) = lane.heir.or(lane.owner.filter(|_| lane.is_owner_alive)) else {
            continue;
        };
        shares.add(holder, lane, 1);
        if holder != me && lane.heir.is_none() {
            theirs.push((holder, lane));
        }
    }
    let mut asked = Vec::new();
    loop {
        let gain = |(index, &(owner, lane)): (usize, &(WorkerId, &LaneState))| {
            let (their, own) = (shares.of(owner, lane), shares.of(me, lane));
            let (of_lane, in_all) = (their.0 - own.0, their.1 - own.1);
            let is_worth_it = of_lane >= 2 || of_lane == 1 && in_all >= 2;
            let even_share =
                || sizes[lane.name.whole()].div_ceil(workers_for(lane.name.whole()).max(1));
            (is_worth_it && (own.0 as usize) < even_share()).then_some((
                of_lane,
                in_all,
                Reverse(index),
            ))
        };
        let Some((.., Reverse(index))) = theirs.iter().enumerate().filter_map(gain).max() else {
            return asked;
        };
        let (owner, lane) = theirs.remove(index);
        shares.add(owner, lane, -1);
        shares.add(me, lane, 1);
        asked.push(lane);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::lanes::{Checkpoint, Term};
    use crate::message::LaneKind;

    fn worker(number: usize) -> WorkerId {
        WorkerId(uuid::Uuid::from_u128(number as u128))
    }

    /// The first worker owns it.
    fn lane(name: String) -> LaneState {
        LaneState {
            name: name.into(),
            kind: LaneKind::Flows,
            term: Term(1),
            owner: Some(worker(0)),
            is_owner_alive: true,
            heir: None,
            receipts: None,
            written: 0,
            is_retired: false,
            is_drained: false,
            checkpoint: Checkpoint { sent: 0, trouble: None, witnesses: Vec::new() },
        }
    }

    #[test]
    fn asking_in_turn_spreads_each_lane_and_all_of_them_evenly() {
        for (sizes, workers) in
            [(&[1, 1][..], 2), (&[1, 1], 5), (&[1, 1, 8], 4), (&[1, 1, 3, 5], 3), (&[1, 1, 64], 6)]
        {
            let names = sizes
                .iter()
                .enumerate()
                .flat_map(|(n, size)| (0..*size).map(move |p| format!("{n}.{p}")));
            let mut lanes: Vec<_> = names.map(lane).collect();
            for (turn, me) in (0..workers).cycle().take(10 * workers).enumerate() {
                let asked = to_ask(worker(me), &Vec::from_iter(&lanes), |_| workers);
                let asked: Vec<_> = asked.iter().map(|lane| lane.name.clone()).collect();
                assert!(asked.is_empty() || turn < 4 * workers, "the asking goes on");
                for lane in lanes.iter_mut().filter(|lane| asked.contains(&lane.name)) {
                    lane.owner = Some(worker(me));
                }
            }
            let wholes = (0..sizes.len()).map(|n| format!("{n}."));
            for start in wholes.chain([String::new()]) {
                let of_it = || lanes.iter().filter(|lane| lane.name.as_str().starts_with(&start));
                let share = |me| of_it().filter(|lane| lane.owner == Some(worker(me))).count();
                let shares: Vec<_> = (0..workers).map(share).collect();
                let spread = shares.iter().max().unwrap() - shares.iter().min().unwrap();
                assert!(spread <= 1, "{sizes:?} {start:?} {shares:?}");
            }
        }
    }

    #[test]
    fn a_lane_that_is_being_handed_over_counts_for_its_heir() {
        let asked = LaneState { heir: Some(worker(1)), ..lane("b".to_owned()) };
        assert!(to_ask(worker(2), &[&lane("a".to_owned()), &asked], |_| 3).is_empty());
    }
}
