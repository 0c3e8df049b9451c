//! `sslmode`, as libpq means it.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use super::assert_refused;
use crate::support::{
    Node, Postgres, latchd,
    postgres::{PASSWORD, Prepared},
    tls::{Certificates, certificates, certificates_for},
};

async fn with_tls(certificates: &Certificates, access: &str) -> Postgres {
    let prepared = Prepared::new().await;
    let data = prepared.folder.path().join("data");
    for (from, name) in [
        (&certificates.cert, "server.crt"),
        (&certificates.key, "server.key"),
        (&certificates.ca, "ca.crt"),
    ] {
        let to = data.join(name);
        fs::copy(from, &to).unwrap();
        fs::set_permissions(&to, fs::Permissions::from_mode(0o600)).unwrap();
        chown(to, Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    prepared.configure("ssl = on\nssl_ca_file = 'ca.crt'");
    prepared.admit(access);
    prepared.start().await
}

/// Whether a node's sessions are encrypted. It has made the schema or checked it once it listens.
async fn is_encrypted(postgres: &Postgres, url: &str) -> bool {
    let name = format!("node{}", fastrand::u32(..));
    let url = format!("{url}&application_name={name}");
    let _node = Node::launch(&mut latchd(&["serve", "--store", &url])).await;
    let query = format!(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'"
    );
    let answer = postgres.sql(&query).await;
    assert!(!answer.is_empty(), "{url} has no session");
    answer == "t"
}

#[tokio::test]
async fn each_mode_checks_what_it_does_in_libpq() {
    let (own, other) = (certificates(), certificates());
    let postgres = with_tls(&own, "host all all 127.0.0.1/32 scram-sha-256").await;
    let (url, ca) = (postgres.url(), &own.ca);
    let by_name = url.replace("127.0.0.1", "localhost");
    for (url, expected) in [
        (format!("{url}?sslmode=disable"), false),
        (format!("{url}?sslmode=allow"), false),
        (format!("{url}?"), true),
        (
            format!("{url}?sslmode=require&channel_binding=require"),
            true,
        ),
        (
            format!("{by_name}?sslmode=verify-ca&sslrootcert={ca}"),
            true,
        ),
        (format!("{url}?sslmode=verify-full&sslrootcert={ca}"), true),
    ] {
        assert_eq!(is_encrypted(&postgres, &url).await, expected, "{url}");
    }
    for url in [
        format!("{by_name}?sslmode=verify-full&sslrootcert={ca}"),
        format!("{url}?sslmode=verify-ca&sslrootcert={}", other.ca),
        format!("{url}?sslmode=require&sslrootcert={}", other.ca),
        format!("{url}?sslrootcert=system"),
    ] {
        assert_refused(&url, &[], &["certificate", "`sslrootcert`"]).await;
    }
    let plain = Postgres::start().await;
    assert_refused(
        &format!("{}?sslmode=require", plain.url()),
        &[],
        &["does not support TLS", "`sslmode`"],
    )
    .await;
}

#[tokio::test]
async fn the_server_can_demand_tls_or_its_absence_or_a_certificate() {
    let certificates = certificates_for("localhost");
    let access = "hostssl all app 127.0.0.1/32 scram-sha-256\nhostnossl all plain 127.0.0.1/32 scram-sha-256\n\
                  hostssl all known 127.0.0.1/32 trust clientcert=verify-ca";
    let postgres = with_tls(&certificates, access).await;
    postgres
        .sql(&format!(
            "CREATE USER plain IN ROLE app PASSWORD '{PASSWORD}'; CREATE USER known IN ROLE app"
        ))
        .await;
    let [app, plain, known] =
        ["app:", "plain:", "known:"].map(|user| postgres.url().replace("app:", user));
    assert!(is_encrypted(&postgres, &format!("{app}?sslmode=allow")).await);
    assert_refused(
        &format!("{app}?sslmode=disable"),
        &[],
        &["no encryption", "`sslmode`"],
    )
    .await;
    assert!(!is_encrypted(&postgres, &format!("{plain}?sslmode=prefer")).await);
    assert_refused(&known, &[], &["client certificate", "`sslcert`"]).await;
    let Certificates { cert, key, .. } = &certificates;
    assert!(is_encrypted(&postgres, &format!("{known}?sslcert={cert}&sslkey={key}")).await);
}
