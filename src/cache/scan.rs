//! Goes through the keys that start alike, on every node that holds any.

use std::time::Duration;

use super::PATIENT_TIMEOUT;
use super::connection::{Connection, Node};
use super::glob::starting_with;
use crate::fault::{Fault, Result, Server};

/// Keys that one `SCAN` looks at: about a millisecond of the server's time.
const SCAN_COUNT: usize = 2000;
/// `KEYS` reads the whole keyspace in one call.
pub const KEYS_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Scan {
    pattern: Vec<u8>,
    /// The last is the one that `cursor` belongs to.
    nodes_left: Vec<Node>,
    cursor: u64,
}

impl Scan {
    pub async fn new(connection: &mut Connection, start: &[u8]) -> Result<Self> {
        let nodes_left = Server::Redis.within(PATIENT_TIMEOUT, connection.primaries()).await?;
        Ok(Self { pattern: starting_with(start), nodes_left, cursor: 0 })
    }

    /// Some more keys, or `None` at the end. A server that refuses `SCAN` is asked with `KEYS`.
    pub async fn next(&mut self, connection: &mut Connection) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(node) = self.nodes_left.last() else { return Ok(None) };
        let mut scan = redis::cmd("SCAN");
        scan.arg(self.cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(SCAN_COUNT);
        let page = async {
            match connection.on_node(node, &scan).await {
                Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
                    Ok((0, connection.on_node(node, redis::cmd("KEYS").arg(&self.pattern)).await?))
                }
                page => page.map_err(Fault::from),
            }
        };
        let keys;
        (self.cursor, keys) = Server::Redis.within(KEYS_TIMEOUT, page).await?;
        if self.cursor == 0 {
            self.nodes_left.pop();
        }
        Ok(Some(keys))
    }
}
