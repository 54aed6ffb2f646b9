//! The manual's examples, run as they are printed.

use flowgate::config::{Config, Sources};
use serde_json::{Value, json};

use crate::rig::*;

/// The fenced blocks of one language in a page.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// An example has entries of `in` or `out`, a routing key and JSON, which may go on over indented
/// lines. An `out` body shows some of its fields.
#[tokio::test]
async fn every_message_example_comes_out_as_shown() {
    let mut examples = [blocks("README.md", "text"), blocks("docs/messages.md", "text")].concat();
    examples.retain(|example| example.starts_with("in "));
    assert!(examples.len() >= 7);
    for example in examples {
        let gate = Rig::with(&[(
            "FLOWS__STALL_AFTER",
            if example.contains("flow.stalled") { "1s" } else { "1h" },
        )])
        .await;
        for entry in example.replace("\n ", " ").lines() {
            let (head, body) = entry.split_at(entry.find('{').unwrap());
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                ["in", key] => gate.send(Message::raw(key, body)).await,
                ["out", key] => {
                    let next = gate.next_within(PATIENCE).await.expect(entry);
                    assert_eq!(next.key, key, "{entry}");
                    assert_has(&next.json(), serde_json::from_str(body).unwrap());
                }
                _ => panic!("{entry}"),
            }
        }
        assert!(gate.output().await.is_empty(), "more comes of\n{example}");
    }
}

fn load(text: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    json!(Sources { file: Some(file.path().into()), values: Vec::new() }.load().unwrap())
}

#[test]
fn every_settings_example_loads_and_changes_something() {
    let examples = ["README.md", "docs/configuration.md", "docs/lanes.md", "docs/recipes.md"]
        .map(|page| blocks(page, "toml"))
        .concat();
    assert!(examples.len() >= 3);
    examples
        .iter()
        .for_each(|example| assert_ne!(load(example), json!(Config::default()), "{example}"));
}

#[test]
fn every_setting_is_listed_with_its_default() {
    let (page, defaults) =
        (std::fs::read_to_string("docs/configuration.md").unwrap(), json!(Config::default()));
    let keys = defaults.as_object().unwrap().iter().flat_map(|(name, value)| {
        match value.as_object().filter(|table| !table.is_empty()) {
            Some(table) => table.keys().map(|key| format!("{name}.{key}")).collect(),
            None => vec![name.clone()],
        }
    });
    for key in keys {
        let row = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("| `{key}` |")))
            .unwrap_or_else(|| panic!("{key} is not listed"));
        match row.split('|').next().unwrap().trim().trim_matches('`') {
            "" => {
                let default = defaults.pointer(&format!("/{}", key.replace('.', "/"))).unwrap();
                assert!(
                    [json!(null), json!(""), json!([]), json!({})].contains(default),
                    "{key} has a default"
                );
            }
            default => assert_eq!(load(&format!("{key} = {default}")), defaults, "{key}"),
        }
    }
}
