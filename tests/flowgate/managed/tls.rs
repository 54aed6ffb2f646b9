//! TLS to all three servers, under a private CA.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use super::{Daemon, changed, does_the_main_job};
use crate::rig::*;

/// Writes `NAME.pem` and `NAME.key`.
fn certificate(dir: &Path, name: &str, more: &str) {
    let words = format!(
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -out {name}.pem -keyout {name}.key {more}"
    );
    assert!(
        Command::new(program("openssl", "openssl"))
            .args(words.split_whitespace())
            .current_dir(dir)
            .output()
            .unwrap()
            .status
            .success()
    );
    std::fs::set_permissions(dir.join(format!("{name}.key")), PermissionsExt::from_mode(0o600))
        .unwrap();
}

#[tokio::test]
async fn every_server_is_verified_against_the_private_ca() {
    let (servers, amqps, rediss) = (Servers::new(), free_port(), free_port());
    let dir = servers.dir();
    certificate(dir, "ca", "");
    certificate(dir, "stranger", "");
    certificate(
        dir,
        "server",
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    if dir.metadata().unwrap().uid() == 0 {
        // PostgreSQL runs as nobody then, and insists on owning its key.
        assert!(
            Command::new("chown")
                .arg("nobody")
                .arg(dir.join("server.key"))
                .status()
                .unwrap()
                .success()
        );
    }
    let [ca, stranger, pem, key] = ["ca.pem", "stranger.pem", "server.pem", "server.key"]
        .map(|name| dir.join(name).display().to_string());
    servers.configure("rabbitmq", &format!(
        "listeners.ssl.1 = 127.0.0.1:{amqps}\nssl_options.certfile = {pem}\nssl_options.keyfile = {key}\nssl_options.cacertfile = {ca}\nssl_options.verify = verify_none\nssl_options.fail_if_no_peer_cert = false"
    ));
    servers.configure(
        "redis",
        &format!("tls-port {rediss}\ntls-cert-file {pem}\ntls-key-file {key}\ntls-auth-clients no"),
    );
    servers.configure(
        "postgres",
        &format!("ssl = on\nssl_cert_file = '{pem}'\nssl_key_file = '{key}'"),
    );
    servers.start(&["rabbitmq", "redis", "postgres"]).await;

    let gate = Rig::bare(&[
        ("AMQP_URL", &servers.url("AMQP")),
        ("DATABASE_URL", &servers.url("DATABASE")),
    ]);
    let amqp =
        changed(&servers.url("AMQP"), |url| url.set_scheme("amqps").and(url.set_port(Some(amqps))));
    let redis = format!("rediss://127.0.0.1:{rediss}");
    let database = servers.url("DATABASE") + "?sslmode=verify-full";
    let secured = |ca| {
        [("AMQP_URL", &*amqp), ("REDIS_URL", &redis), ("DATABASE_URL", &database), ("CA_FILE", ca)]
    };
    let worker = gate.spawn(&secured(&ca));
    worker.ready().await;
    gate.bind_sink().await;
    does_the_main_job(&gate, "r").await;
    assert_eq!(gate.count("pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'flowgate' AND NOT ssl").await, 0);

    let findings = Ran::of(gate.command(&secured(&stranger)), ["doctor", "--json"], "")
        .await
        .expect(1)
        .lines();
    assert_eq!(
        findings
            .iter()
            .filter(|finding| finding["detail"].as_str().unwrap().contains("certificate"))
            .count(),
        3,
        "{findings:?}"
    );

    // The system's roots still count, and so does a URL's own.
    let mut trusting = gate.command(&secured(&stranger));
    trusting.env("SSL_CERT_FILE", &ca);
    Ran::of(trusting, ["doctor"], "").await.expect(0);
    let with_root = format!("{database}&sslrootcert={ca}");
    Ran::of(gate.command(&[("DATABASE_URL", &with_root), ("CA_FILE", &stranger)]), ["stats"], "")
        .await
        .expect(0);
}

#[tokio::test]
async fn the_dashboard_works_behind_a_tls_proxy() {
    let (gate, dir, port) =
        (Rig::with(&[("TOKEN", "secret")]).await, tempfile::tempdir().unwrap(), free_port());
    gate.pass([Message::raw("flow.page", "")]).await;
    certificate(dir.path(), "proxy", "");
    let upstream = gate.worker().url("").await;
    // Only root's nginx changes its user, and by default to a group that Debian lacks.
    let settings = format!(
        "user root root; daemon off; master_process off; pid pid; error_log stderr; events {{}}
        http {{
            access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate proxy.pem; ssl_certificate_key proxy.key;
                location / {{ proxy_pass {upstream}; }}
            }}
        }}"
    );
    std::fs::write(dir.path().join("nginx.conf"), settings).unwrap();
    let mut nginx = Command::new(program("nginx", "nginx"));
    let _proxy = Daemon::start(
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()),
        dir.path(),
        port,
    )
    .await;

    let browser = browser::Browser::open().await;
    browser.visit(&format!("https://anyone:secret@127.0.0.1:{port}/dead-letters")).await;
    browser.click("button.danger").await;
    browser.post("/alert/accept", serde_json::json!({})).await;
    browser.sees("table", "discarded").await;
    assert_eq!(browser.eval("location.origin").await, format!("https://127.0.0.1:{port}"));
}
