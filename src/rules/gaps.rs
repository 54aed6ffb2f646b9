//! The numbers that a run has skipped.

/// Collects the gaps in an ascending series that starts at 0 or 1.
#[derive(Debug)]
pub struct Gaps {
    ranges: Vec<[u64; 2]>,
    most: usize,
    /// The first number of the series and the latest one seen.
    span: Option<(u64, u64)>,
}

impl Gaps {
    /// It keeps the first `most` ranges.
    pub fn new(most: usize) -> Self {
        Self { ranges: Vec::new(), most, span: None }
    }

    pub fn push(&mut self, number: u64) {
        let first = self.span.map_or(number.min(1), |(first, _)| first);
        let wanted = self.span.map_or(first, |(_, last)| last + 1);
        if number > wanted && !self.is_full() {
            self.ranges.push([wanted, number - 1]);
        }
        self.span = Some((first, number));
    }

    pub fn is_full(&self) -> bool {
        self.ranges.len() == self.most
    }

    /// The gaps in a series of `total` numbers. Numbers that run past the total are offsets or
    /// ids rather than a count, and say nothing about what is missing.
    pub fn finish(mut self, total: Option<u64>) -> Vec<[u64; 2]> {
        match self.span.zip(total) {
            Some(((first, last), total)) if last >= first + total => return Vec::new(),
            Some(((first, _), total)) => self.push(first + total),
            None => {}
        }
        self.ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_inclusive_ranges() {
        for (numbers, total, wanted) in [
            (vec![1, 2, 5], Some(7), vec![[3, 4], [6, 7]]),
            (vec![0, 2], Some(4), vec![[1, 1], [3, 3]]),
            (vec![3], None, vec![[1, 2]]),
            (vec![1, 2], Some(2), vec![]),
            (vec![], Some(2), vec![]),
            (vec![0, 100, 200], Some(4), vec![]),
        ] {
            let mut gaps = Gaps::new(100);
            for &number in &numbers {
                gaps.push(number);
            }
            assert_eq!(gaps.finish(total), wanted, "{numbers:?}");
        }
    }
}
