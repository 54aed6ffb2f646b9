//! Whose a message is, for one that is not judged.

use super::RunName;
use super::json::Object;
use super::parse::{parent, run_name};

/// As much as can be read of where a message came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub run: Option<RunName>,
    pub parent: Option<RunName>,
    pub subject: Option<String>,
    pub agent_id: Option<String>,
}

impl Origin {
    /// The body need not be valid, since a run must lead to its broken records too.
    pub fn of(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let object = Object::salvage(&text);
        let id = |name| object.id(name).ok().flatten();
        // A `run_id` that could not be made out does not mean the default run.
        let is_sure = || {
            object.has("run_id") || !text.contains("\"run_id\"") || Object::from_body(body).is_ok()
        };
        Self {
            run: run_name(&object).ok().filter(|_| is_sure()),
            parent: parent(&object).ok().flatten(),
            subject: ["record_id", "page", "job_id", "command_id"].into_iter().find_map(id),
            agent_id: id("agent_id"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_body_still_names_its_run() {
        let bodies: [(&[u8], _); 7] = [
            (br#"{"flow_id": "f", "run_id": "r",}"#, Some("f/r")),
            (br#"{"flow_id": "f", "a": [{"run_id": "x"}, "}\"",], "run_id": 7}"#, Some("f/7")),
            (b"{\"name\": \"Z\xfcrich\", \"flow_id\": \"f\"}", Some("f/default")),
            (br#"{"flow_id": "f", "run_id": "r""#, Some("f/r")),
            (br#"{"flow_id": "f", "a": "x"y", "run_id": "r"}"#, None),
            (br#"[{"flow_id": "f"}]"#, None),
            (b"\xff\"\\", None),
        ];
        for (body, wanted) in bodies {
            assert_eq!(Origin::of(body).run.map(|run| run.to_string()).as_deref(), wanted);
        }
    }

    #[test]
    fn any_bytes_can_be_read() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces =
            ["{", "}", "[", "]", "\"", "\\", ":", ",", "é", "\"flow_id\"", "\"parent_run\"", "1"];
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..12)).map(|_| rng.choice(pieces).unwrap()).collect();
            assert!(Origin::of(text.as_bytes()).run.is_none() || text.contains("flow_id"));
        }
    }
}
