//! Turns URLs of the form `redis://USER:PASSWORD@HOST/SERVICE/DATABASE` into redis-rs's Sentinel client.

use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    Client, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult, TlsCertificates, TlsMode,
};
use url::Url;

/// A client for the service's primary. The first URL gives the service, the database and the login.
pub async fn find_primary(
    urls: &[Url],
    database: Option<u16>,
    certificates: Option<TlsCertificates>,
) -> RedisResult<Client> {
    let path = urls[0].path().trim_start_matches('/');
    let (service, own_database) = path.split_once('/').unwrap_or((path, ""));
    let database = database.map_or(own_database.to_owned(), |number| number.to_string());
    let read = |url: &Url| {
        let mut url = url.clone();
        url.set_path(&database);
        url.into_connection_info()
    };
    let sentinels: Vec<ConnectionInfo> = urls.iter().map(read).collect::<RedisResult<_>>()?;
    let login = sentinels[0].redis_settings();
    let builder = |sentinels_have_login: bool| {
        let addresses = sentinels.iter().map(|sentinel| sentinel.addr().clone());
        let mut builder =
            SentinelClientBuilder::new(addresses, service, SentinelServerType::Master)?
                .set_client_to_redis_db(login.db());
        if urls[0].scheme() == "rediss" {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = &certificates {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        if let Some(user) = login.username() {
            builder = builder.set_client_to_redis_username(user);
            if sentinels_have_login {
                builder = builder.set_client_to_sentinel_username(user);
            }
        }
        if let Some(password) = login.password() {
            builder = builder.set_client_to_redis_password(password);
            if sentinels_have_login {
                builder = builder.set_client_to_sentinel_password(password);
            }
        }
        builder.build()
    };
    // Sentinels either share the primary's login or have none.
    match builder(true)?.async_get_client().await {
        Err(error) if error.kind() == ErrorKind::AuthenticationFailed => {
            builder(false)?.async_get_client().await
        }
        found => found,
    }
}
