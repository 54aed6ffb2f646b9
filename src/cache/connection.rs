//! One connection to a single Redis, to the primary that Sentinel names, or to a cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{AsyncConnectionConfig, Client, Cmd, Pipeline, RedisResult, TlsCertificates, Value};
use url::Url;

use super::sentinel;
use crate::config::Urls;
use crate::fault::{Result, Server};

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A server that holds keys. `None` is the only one there is.
pub type Node = Option<(String, u16)>;

impl Connection {
    pub async fn open(urls: &Urls, database: Option<u16>, ca_pem: Option<&str>) -> Result<Self> {
        let first =
            urls.required("FLOWGATE_REDIS_URL").map_err(|error| Server::Redis.away(error))?;
        let (transport, mode) = first.scheme().split_once('+').unwrap_or((first.scheme(), ""));
        let certificates = ca_pem.filter(|_| transport == "rediss").map(|pem| TlsCertificates {
            client_tls: None,
            root_cert: Some(with_system_roots(pem)),
        });
        let plain = |url: &Url| {
            let mut url = url.clone();
            let _ = url.set_scheme(transport);
            url
        };
        let mut nodes: Vec<_> = urls.all().iter().map(plain).collect();
        let client = match mode {
            "cluster" => {
                let cluster = certificates
                    .into_iter()
                    .fold(ClusterClientBuilder::new(nodes), ClusterClientBuilder::certs);
                return Ok(Self::Cluster(cluster.build()?.get_async_connection().await?));
            }
            "sentinel" => {
                // One that hangs must not be the first to be asked every time.
                fastrand::shuffle(&mut nodes);
                sentinel::find_primary(&nodes, database, certificates).await?
            }
            _ => {
                let mut url = plain(first);
                if let Some(database) = database {
                    url.set_path(&database.to_string());
                }
                match certificates {
                    Some(certificates) => Client::build_with_tls(url, certificates)?,
                    None => Client::open(url)?,
                }
            }
        };
        // Each caller sets its own limit.
        let options = AsyncConnectionConfig::new().set_response_timeout(None);
        Ok(Self::Single(client.get_multiplexed_async_connection_with_config(&options).await?))
    }

    pub async fn pipeline(&mut self, pipeline: Pipeline) -> RedisResult<Vec<Value>> {
        match self {
            _ if pipeline.is_empty() => Ok(Vec::new()),
            Self::Single(connection) => pipeline.query_async(connection).await,
            // A cluster takes a pipeline only if all of its keys share a slot.
            Self::Cluster(cluster) => {
                try_join_all(pipeline.cmd_iter().map(|command| {
                    let mut cluster = cluster.clone();
                    async move { command.query_async(&mut cluster).await }
                }))
                .await
            }
        }
    }

    pub async fn primaries(&mut self) -> RedisResult<Vec<Node>> {
        let Self::Cluster(cluster) = self else { return Ok(vec![None]) };
        let mut nodes = Vec::new();
        let ranges: Vec<Vec<Value>> =
            redis::cmd("CLUSTER").arg("SLOTS").query_async(cluster).await?;
        for range in ranges {
            if let Some(Value::Array(primary)) = range.get(2)
                && let [host, port, ..] = primary.as_slice()
            {
                nodes.push(Some((
                    redis::from_redis_value_ref(host)?,
                    redis::from_redis_value_ref(port)?,
                )));
            }
        }
        nodes.sort();
        nodes.dedup();
        Ok(nodes)
    }

    pub async fn on_node<T: redis::FromRedisValue>(
        &mut self,
        node: &Node,
        command: &Cmd,
    ) -> RedisResult<T> {
        let reply = match (self, node.clone()) {
            (Self::Cluster(cluster), Some((host, port))) => {
                let route =
                    RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
                cluster.route_command(command.clone(), route).await?
            }
            (Self::Cluster(cluster), None) => cluster.req_packed_command(command).await?,
            (Self::Single(connection), _) => connection.req_packed_command(command).await?,
        };
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }
}

/// redis-rs trusts the roots that it is given and no others, while the other clients add them to the system's.
fn with_system_roots(pem: &str) -> Vec<u8> {
    let mut roots = format!("{pem}\n");
    for root in rustls_native_certs::load_native_certs().certs {
        let encoded = BASE64_STANDARD.encode(root);
        roots += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    }
    roots.into()
}
