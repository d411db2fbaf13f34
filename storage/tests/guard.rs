//! Tests the guarded client against listeners on loopback. The rules themselves are tested in
//! `src/guard.rs`.
#![cfg(test)]

use std::io::ErrorKind;

use nunatak_storage::{AllowedHosts, Error, GuardedHttp, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// Starts a server that answers one request with the status and headers in `head`, and returns its
/// port.
async fn answering(head: String) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        assert!(connection.read(&mut [0; 4096]).await.unwrap() > 0);
        connection
            .write_all(format!("HTTP/1.1 {head}\r\ncontent-length: 2\r\n\r\nok").as_bytes())
            .await
            .unwrap();
    });
    port
}

/// A listener that nothing may connect to.
struct Tripwire(std::net::TcpListener);

impl Tripwire {
    fn new() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    fn assert_untouched(&self) {
        assert_eq!(self.0.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

async fn get(allowed: &[&str], url: &str) -> Result<String> {
    let hosts =
        AllowedHosts::parse(&allowed.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    GuardedHttp::call(
        "the test",
        GuardedHttp::new(hosts).request(reqwest::Method::GET, url.parse().unwrap())?,
    )
    .await
}

#[tokio::test]
async fn loopback_is_reached_only_when_allowed_however_it_is_spelled() {
    let tripwire = Tripwire::new();
    for host in [
        "127.0.0.1",
        "localhost",
        "LOCALHOST.",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
    ] {
        let refusal = get(
            &["127.0.0.2"],
            &format!("http://{host}:{}", tripwire.port()),
        )
        .await;
        let Err(Error::NotAllowed(message)) = &refusal else {
            panic!("{host}: {refusal:?}");
        };
        assert!(message.contains("NUNATAK_ALLOW_HOSTS"), "{host}: {message}");
    }
    tripwire.assert_untouched();
    for (allowed, host) in [
        ("127.0.0.0/8", "127.0.0.1"),
        ("127.0.0.1", "localhost"),
        ("localhost", "localhost"),
    ] {
        let port = answering("200 OK".into()).await;
        assert_eq!(
            get(&[allowed], &format!("http://{host}:{port}"))
                .await
                .unwrap(),
            "ok"
        );
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let tripwire = Tripwire::new();
    let port = answering(format!(
        "307 Temporary Redirect\r\nlocation: http://127.0.0.1:{}/",
        tripwire.port()
    ))
    .await;
    assert!(
        get(&["127.0.0.1"], &format!("http://127.0.0.1:{port}"))
            .await
            .unwrap_err()
            .to_string()
            .contains("307")
    );
    tripwire.assert_untouched();
}
