//! Which routing keys are refused, and when to try each again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::ledger::parked::{ParkedKey, ToPark};
use crate::outbox::is_parking_full;

/// Other queues that are bound to a key get each try, so tries become rare as a refusal lasts.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const KEYS_AT_ONCE: usize = 500;

#[derive(Default)]
pub struct Parking {
    keys: HashMap<String, Retry>,
    messages: i64,
    bytes: i64,
}

struct Retry {
    due: Instant,
    refused_since: Option<Instant>,
    /// Messages that were taken since the last refusal.
    streak: i64,
}

impl Retry {
    /// One at a time, until a streak shows that the queue has room again.
    fn messages_to_try(&self) -> i64 {
        (self.streak / 16).clamp(1, 2000)
    }
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.messages == 0 && self.keys.is_empty()
    }

    pub fn is_full(&self) -> bool {
        is_parking_full(self.messages, self.bytes)
    }

    pub fn holds(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn add(&mut self, message: &ToPark<'_>) {
        self.messages += 1;
        self.bytes += message.encoded.len() as i64;
        if !message.waits_for_run {
            self.retry(&message.key);
        }
    }

    /// Takes on what PostgreSQL says is parked. An operator may have dropped some.
    pub fn refresh(&mut self, stored: &[ParkedKey]) {
        self.messages = stored.iter().map(|key| key.messages).sum();
        self.bytes = stored.iter().map(|key| key.bytes).sum();
        let mut before = std::mem::take(&mut self.keys);
        for ParkedKey { key, .. } in stored.iter().filter(|key| !key.waits_for_run) {
            self.keys.extend(before.remove_entry(key));
            self.retry(key);
        }
    }

    /// Returns whether the key was being taken until now.
    pub fn refused(&mut self, key: &str, now: Instant) -> bool {
        let retry = self.retry(key);
        let is_new = retry.refused_since.is_none();
        let since = *retry.refused_since.get_or_insert(now);
        retry.due = now + ((now - since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        retry.streak = 0;
        is_new
    }

    pub fn taken(&mut self, key: &str) {
        let retry = self.retry(key);
        retry.refused_since = None;
        retry.streak += 1;
    }

    pub fn emptied(&mut self, key: &str) {
        self.keys.remove(key);
    }

    /// The keys to try now, each with how many of its messages.
    pub fn due(&self, now: Instant) -> (Vec<String>, Vec<i64>) {
        let mut due: Vec<_> = self.keys.iter().filter(|(_, retry)| retry.due <= now).collect();
        due.sort_unstable_by_key(|(_, retry)| retry.due);
        due.truncate(KEYS_AT_ONCE);
        due.into_iter().map(|(key, retry)| (key.clone(), retry.messages_to_try())).unzip()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.keys.values().map(|retry| retry.due).min()
    }

    fn retry(&mut self, key: &str) -> &mut Retry {
        let at_once = || Retry { due: Instant::now(), refused_since: None, streak: 0 };
        self.keys.entry(key.to_owned()).or_insert_with(at_once)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_become_rare_while_a_key_is_refused() {
        let (mut parking, started) = (Parking::default(), Instant::now());
        let (mut now, mut tries) = (started, 0);
        while now < started + Duration::from_secs(3600) {
            parking.refused("k", now);
            assert!(parking.due(now).0.is_empty());
            now = parking.next_due().unwrap();
            assert_eq!(parking.due(now).1, [1]);
            tries += 1;
        }
        assert!((120..160).contains(&tries), "{tries}");
    }

    #[test]
    fn a_key_that_is_taken_again_catches_up_until_its_next_refusal() {
        let (mut parking, later) = (Parking::default(), Instant::now() + Duration::from_secs(60));
        parking.refused("k", Instant::now());
        let mut counts = Vec::new();
        while counts.iter().sum::<i64>() < 100_000 {
            counts.push(parking.due(later).1[0]);
            for _ in 0..counts[counts.len() - 1] {
                parking.taken("k");
            }
        }
        assert!(counts[..32] == [1; 32] && counts.len() < 250, "{counts:?}");
        parking.refused("k", Instant::now());
        assert_eq!(parking.due(later).1, [1]);
    }
}
