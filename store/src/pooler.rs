//! Refuses a connection pooler that does not give each of our connections a session of its own.
//!
//! We set the isolation level, the schema and time limits for each session, and migrate under a
//! session's lock. In transaction mode those would be lost to us, and leak to other clients.

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};

/// The order in which the two connections ask. A pooler that reuses its latest session gives both
/// the same one, and a pooler that takes its sessions in turn gives one of them two in a row.
const TURNS: [usize; 5] = [0, 0, 1, 1, 0];

/// A setting that nothing reads. RDS Proxy shares sessions until a client sets something, and from
/// then on keeps that client's session for it.
const PIN: &str = "SET nunatak.probe = on";
/// A standby answers no query at the strictest isolation level, which may be the default.
const SESSION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_backend_pid()";

/// Opens two connections, and checks that each keeps one session, which is not the other's. It
/// changes nothing in those sessions that another client relies on.
pub(super) async fn check_sessions_are_kept(host: &PgConnectOptions) -> sqlx::Result<()> {
    let mut connections = [host.connect().await?, host.connect().await?];
    for connection in &mut connections {
        connection.execute(PIN).await?;
    }
    let mut sessions = [None, None];
    let mut has_moved = false;
    for turn in TURNS {
        let session = session_of(&mut connections[turn]).await?;
        has_moved |= *sessions[turn].get_or_insert(session) != session;
    }
    for connection in connections {
        connection.close().await?;
    }
    if has_moved || sessions[0] == sessions[1] {
        let problem = "it leads to a connection pooler in transaction mode or statement mode; \
                       Nunatak needs session mode (PgBouncer's pool_mode = session), or a direct \
                       connection";
        return Err(sqlx::Error::Configuration(problem.into()));
    }
    Ok(())
}

/// Asks in plain text, because a prepared statement would stay behind in a shared session.
async fn session_of(connection: &mut PgConnection) -> sqlx::Result<i32> {
    let row = connection.fetch_one(SESSION).await?;
    row.try_get(0)
}
