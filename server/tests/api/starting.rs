//! Tests the server's settings, its first start, its migrations and its shutdown.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn with_no_settings_it_keeps_private_files_and_only_a_hash_of_the_secret() {
    let server = Site::embedded().serve(&[]);
    let (_, secret) = server.site.root_credential();
    assert!(
        server
            .process
            .output()
            .contains(&format!("credential=\"root:{secret}\""))
    );
    let files = files_below(&server.site.path("nunatak-data"));
    assert!(files.len() >= 2);
    for file in files {
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o777,
            0o600,
            "{file:?}"
        );
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(secret));
    }

    let token = server.token.clone().unwrap();
    let server = server.restart();
    assert!(
        !server
            .process
            .output()
            .contains(server.site.root_credential().1)
    );
    server.with_token(&token).create_table("t", json!({}));
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let site = Site::embedded();
    let toml = "\u{feff}default_catalog = ' from-file '\r\ndatabase-url = 'memory'\r\n\
                no_auth = true\r\nallow_paths = ['a', 'b']\r\n";
    fs::write(site.path("settings.toml"), toml).unwrap();
    let variable = [("NUNATAK_DEFAULT_CATALOG", "from-variable")];
    for (arguments, variables, winner) in [
        (
            &["--default-catalog", "from-flag"][..],
            &variable[..],
            "from-flag",
        ),
        (&[], &variable, "from-variable"),
        (&[], &[], "from-file"),
    ] {
        let arguments = [
            &[
                "--config",
                "settings.toml",
                "--root-credential",
                "me:hunter2",
            ],
            arguments,
        ]
        .concat();
        let process = site.launch(&arguments, variables).unwrap();
        let client = Client::anonymous(&process.origin);
        assert_eq!(client.get("/v1/config").ok()["overrides"]["prefix"], winner);
        client
            .post(
                &format!("/v1/{winner}/namespaces"),
                json!({"namespace": ["ns"]}),
            )
            .ok();
        let created = client
            .post(
                &format!("/v1/{winner}/namespaces/ns/tables"),
                table("t", json!({})),
            )
            .ok();
        assert!(local_path(&created["metadata-location"]).starts_with(site.path("a")));
        client.log_in("me", "hunter2", "");
        assert!(!process.output().contains("hunter2"));
    }
    assert!(
        !site.path("nunatak-data").exists(),
        "a memory database stores nothing"
    );
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named_but_not_quoted() {
    let site = Site::embedded();
    fs::write(site.path("unknown.toml"), "lisen = 'hunter2'").unwrap();
    fs::write(site.path("bad.toml"), "token_lifetime = 'hunter2'").unwrap();
    fs::write(site.path("broken.toml"), "\nsecret_key = hunter2").unwrap();
    for (variable, value, cause) in [
        ("NUNATAK_CONFIG", "unknown.toml", "unknown key 'lisen'"),
        ("NUNATAK_CONFIG", "bad.toml", "'token_lifetime' in bad.toml"),
        ("NUNATAK_CONFIG", "broken.toml", "line 2"),
        ("NUNATAK_CONFIG", "absent.toml", "absent.toml"),
        ("NUNATAK_LISTEN", "hunter2", "NUNATAK_LISTEN"),
        ("NUNATAK_SECRET_KEY", "hunter2", "NUNATAK_SECRET_KEY"),
        (
            "NUNATAK_ROOT_CREDENTIAL",
            "hunter2",
            "NUNATAK_ROOT_CREDENTIAL",
        ),
        (
            "NUNATAK_DATABASE_URL",
            "mysql://me:hunter2@127.0.0.1",
            "NUNATAK_DATABASE_URL",
        ),
        (
            "NUNATAK_DATABASE_URL",
            "postgres://me:hunter2@127.0.0.1",
            "NUNATAK_SECRET_KEY is required",
        ),
        ("NUNATAK_DATA_DIR", "bad.toml", "NUNATAK_"),
    ] {
        let output = site.launch(&[], &[(variable, value)]).unwrap_err();
        assert!(
            output.contains(cause) && !output.contains("hunter2"),
            "{output}"
        );
    }
    let output = site
        .launch(&["--no-auth", "--listen", "0.0.0.0:0"], &[])
        .unwrap_err();
    assert!(output.contains("only binds to loopback"), "{output}");
    assert!(!site.path("nunatak-data").exists());
}

#[test]
fn replicas_that_start_together_set_up_the_database_once() {
    let site = Site::new();
    let replicas = race(4, |_| site.launch(&[], &[]).unwrap());
    let (client_id, secret) = site.root_credential();
    let token = Client::anonymous(&replicas[0].origin)
        .log_in(client_id, secret, "")
        .token
        .unwrap();
    for replica in &replicas {
        Client::anonymous(&replica.origin)
            .with_token(&token)
            .get("m/catalogs")
            .ok();
    }
}

#[test]
fn a_database_from_a_newer_version_is_refused_untouched() {
    let server = Server::start();
    let created = server.create_table("t", json!({}));
    let Server { process, site, .. } = server;
    drop(process);
    site.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9999, 'from the future', success, checksum, 0 \
         FROM _sqlx_migrations WHERE version = 1",
    );
    assert!(site.launch(&[], &[]).unwrap_err().contains("newer version"));
    assert_eq!(
        site.execute("DELETE FROM _sqlx_migrations WHERE version = 9999"),
        1
    );
    assert_eq!(site.serve(&[]).load("t"), created);
}

#[test]
fn sigterm_ends_it_cleanly() {
    assert!(Server::start().process.terminate().success());
}

#[test]
fn secrets_come_from_files_as_people_save_them() {
    let site = Site::embedded();
    let key = "k".repeat(32);
    fs::write(site.path("key"), format!("\u{feff}{key}\r\n")).unwrap();
    fs::write(site.path("root"), "admin:hunter2\n").unwrap();
    fs::write(site.path("empty"), "\n").unwrap();
    let files = [
        ("NUNATAK_SECRET_KEY_FILE", "key"),
        ("NUNATAK_ROOT_CREDENTIAL_FILE", "root"),
    ];
    let first = site.launch(&[], &files).unwrap();
    let token = Client::anonymous(&first.origin)
        .log_in("admin", "hunter2", "")
        .token
        .unwrap();
    let second = site.launch(&[], &[("NUNATAK_SECRET_KEY", &key)]).unwrap();
    Client::anonymous(&second.origin)
        .with_token(&token)
        .get("m/whoami")
        .ok();

    for (variables, cause) in [
        (&[files[0], ("NUNATAK_SECRET_KEY", &key)][..], "not both"),
        (
            &[("NUNATAK_SECRET_KEY_FILE", "hunter2")],
            "NUNATAK_SECRET_KEY_FILE: cannot read",
        ),
        (&[("NUNATAK_DATABASE_URL_FILE", "empty")], "is empty"),
        (
            &[("NUNATAK_SECRET_KEY_FILE", "root")],
            "the file in NUNATAK_SECRET_KEY_FILE",
        ),
        (&[("NUNATAK_DATABASE_CONNECTIONS", "3")], "4 or more"),
        (
            &[("NUNATAK_AUDIT_READS", "often")],
            "true, false, or a time",
        ),
        (
            &[("NUNATAK_OTLP_ENDPOINT", "collector:4318")],
            "http://collector",
        ),
    ] {
        let output = site.launch(&[], variables).unwrap_err();
        assert!(
            output.contains(cause) && !output.contains("hunter2"),
            "{output}"
        );
    }
}
