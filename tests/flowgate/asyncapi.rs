//! docs/asyncapi.json is generated from the message types. `UPDATE_DOCS=1` rewrites it.

use flowgate::message::{Kind, Received, Shape, event, input, parse};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::docs::blocks;

const PATH: &str = "docs/asyncapi.json";

struct Document {
    schemas: SchemaGenerator,
    channels: Map<String, Value>,
    operations: Map<String, Value>,
}

impl Document {
    /// `exchange` is `in` or `out`. Each of the manual's examples must fit the type, and for an
    /// input, the worker must accept what the type writes.
    fn add<T: JsonSchema + Serialize + DeserializeOwned>(&mut self, exchange: &str, key: &str) {
        let name = format!("{exchange}.{key}");
        let mut channel = json!({
            "address": key,
            "messages": {"body": {"payload": self.schemas.subschema_for::<T>()}},
            "bindings": {"amqp": {"is": "routingKey", "exchange": {"name": format!("flowgate.{exchange}"), "type": "topic", "durable": true}}},
        });
        if Kind::of(key).is_some_and(Kind::may_go_on) {
            channel["description"] = "The routing key may go on after a dot.".into();
        }
        if key == "answer" {
            channel["address"] = "answer.{token}".into();
            channel["parameters"] =
                json!({"token": {"description": "The request's x-flowgate-answer header."}});
        }
        let action = if exchange == "in" { "receive" } else { "send" };
        self.operations.insert(
            name.clone(),
            json!({"action": action, "channel": {"$ref": format!("#/channels/{name}")}}),
        );
        self.channels.insert(name, channel);
        if exchange == "in" {
            let examples = blocks("docs/messages.md", "text").concat().replace("\n ", " ");
            let bodies = Vec::from_iter(
                examples
                    .lines()
                    .filter_map(|line| line.strip_prefix("in ")?.trim().strip_prefix(key)),
            );
            assert!(!bodies.is_empty(), "no example of {key}");
            for body in bodies {
                let written =
                    serde_json::to_vec(&serde_json::from_str::<T>(body).unwrap()).unwrap();
                parse(&Received::new(Kind::of(key).unwrap(), &written), &Shape::default()).unwrap();
            }
        }
    }
}

#[test]
fn the_document_matches_the_types() {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut document = Document {
        schemas: settings.into_generator(),
        channels: Map::new(),
        operations: Map::new(),
    };
    for exchange in ["in", "out"] {
        document.add::<input::Record>(exchange, "flow.record");
        document.add::<input::Page>(exchange, "flow.page");
        document.add::<input::CommandRequest>(exchange, "command.request");
    }
    document.add::<input::Expect>("in", "flow.expect");
    document.add::<input::Job>("in", "flow.job");
    document.add::<input::Finished>("in", "flow.finished");
    document.add::<input::CommandStatus>("in", "command.status");
    document.add::<event::Completed>("out", "flow.completed");
    document.add::<event::Completed>("out", "subflow.completed");
    document.add::<event::Stalled>("out", "flow.stalled");
    document.add::<event::Cleaned>("out", "flow.cleaned");
    document.add::<event::Skipped>("out", "command.skipped");
    document.add::<event::TimedOut>("out", "command.timed_out");
    document.add::<event::Answer>("out", "answer");
    let generated = json!({
        "asyncapi": "3.0.0",
        "info": {"title": "flowgate", "version": env!("CARGO_PKG_VERSION"), "description": "Exchange names are those of the default namespace."},
        "defaultContentType": "application/json",
        "channels": document.channels,
        "operations": document.operations,
        "components": {"schemas": document.schemas.take_definitions(true)},
    });
    let generated = format!("{generated:#}\n");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == generated,
        "{PATH} is out of date: run this test with UPDATE_DOCS=1"
    );
}
