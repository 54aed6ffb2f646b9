//! The broker's version, and what depends on it.

use std::fmt;

/// As the broker gives it when a connection opens.
#[derive(Clone, Debug, Default)]
pub struct Version(pub(super) String);

impl Version {
    fn is_at_least(&self, oldest: [u32; 2]) -> bool {
        let numbers: Vec<u32> = self.0.split('.').map_while(|part| part.parse().ok()).collect();
        numbers[..] >= oldest[..]
    }

    pub fn is_supported(&self) -> bool {
        self.is_at_least([3, 10])
    }

    /// Whether a receipt proves that a message reached its queues. Before 3.13 a quorum queue drops
    /// what a dead channel left unconfirmed. On 3.13 a mirroring policy can carry a witness through
    /// its node's death.
    pub fn keeps_receipts(&self) -> bool {
        self.is_at_least([4, 0])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RabbitMQ {}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_count_from_4_0_and_not_on_an_unknown_version() {
        for (text, keeps) in [
            ("3.10.8", false),
            ("3.13.7", false),
            ("4.0.0-rc.1", true),
            ("10.1.0", true),
            ("", false),
        ] {
            assert_eq!(Version(text.to_owned()).keeps_receipts(), keeps, "{text}");
        }
    }
}
