//! Tests of the pool with fake connections, on tokio's paused clock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use tokio::time::{sleep, timeout};

use super::*;

const HANDSHAKE: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct FakeDatabase {
    opened: AtomicUsize,
    pings: AtomicUsize,
    era: AtomicU64,
    is_down: AtomicBool,
    /// Whether new connections wait for ever, as at a pooler that has no session left.
    is_full: AtomicBool,
    /// Each open connection holds a clone, so the count of references tells how many there are.
    sockets: Arc<()>,
}

struct FakeConnection {
    /// Connections are numbered from 1, in the order in which they were opened.
    number: usize,
    is_broken: bool,
    _socket: Arc<()>,
}

impl Manager for FakeDatabase {
    type Connection = FakeConnection;
    type Error = &'static str;

    async fn connect(&self) -> Result<FakeConnection, &'static str> {
        sleep(HANDSHAKE).await;
        if self.is_full.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        if self.is_down.load(Relaxed) {
            return Err("refused");
        }
        Ok(FakeConnection {
            number: self.opened.fetch_add(1, Relaxed) + 1,
            is_broken: false,
            _socket: Arc::clone(&self.sockets),
        })
    }

    fn era(&self) -> u64 {
        self.era.load(Relaxed)
    }

    async fn is_alive(&self, connection: &mut FakeConnection) -> bool {
        self.pings.fetch_add(1, Relaxed);
        !connection.is_broken
    }
}

fn pool(limits: Limits) -> Pool<FakeDatabase> {
    Pool::new(FakeDatabase::default(), limits)
}

fn pool_of_one() -> Pool<FakeDatabase> {
    pool(Limits {
        max_leases: Some(1),
        ..Limits::default()
    })
}

fn open_sockets(pool: &Pool<FakeDatabase>) -> usize {
    Arc::strong_count(&pool.manager().sockets) - 1
}

/// Acquires and releases a connection, and returns its number.
async fn use_once(pool: &Pool<FakeDatabase>) -> usize {
    let lease = pool.acquire().await.unwrap();
    let number = lease.number;
    lease.release();
    number
}

/// Holds `count` leases at once, and then releases them in the order in which they were acquired.
async fn fill(pool: &Pool<FakeDatabase>, count: usize) {
    let mut leases = Vec::new();
    for _ in 0..count {
        leases.push(pool.acquire().await.unwrap());
    }
    for lease in leases {
        lease.release();
    }
}

#[tokio::test(start_paused = true)]
async fn the_connection_released_last_is_reused_first() {
    let pool = pool(Limits::default());
    fill(&pool, 3).await;
    assert_eq!(use_once(&pool).await, 3);
    assert_eq!(use_once(&pool).await, 3);
    assert_eq!(open_sockets(&pool), 3);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_lease_closes_its_connection_and_frees_its_permit() {
    let pool = pool_of_one();
    let lease = pool.acquire().await.unwrap();
    drop(lease);
    assert_eq!(open_sockets(&pool), 0);
    assert_eq!(use_once(&pool).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_caller_beyond_the_bound_waits_for_the_released_connection() {
    let pool = pool_of_one();
    let lease = pool.acquire().await.unwrap();
    let other_handle = pool.clone();
    let waiter = tokio::spawn(async move { use_once(&other_handle).await });
    sleep(MINUTE).await;
    assert!(!waiter.is_finished());
    lease.release();
    assert_eq!(waiter.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_cancelled_connect_costs_no_permit() {
    let pool = pool_of_one();
    assert!(timeout(HANDSHAKE / 2, pool.acquire()).await.is_err());
    pool.manager().is_down.store(true, Relaxed);
    let error = timeout(MINUTE, pool.acquire()).await.unwrap().err();
    assert_eq!(error, Some(AcquireError::Connect("refused")));
    pool.manager().is_down.store(false, Relaxed);
    assert_eq!(timeout(MINUTE, use_once(&pool)).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn connections_beyond_the_idle_bound_are_closed() {
    let pool = pool(Limits {
        max_idle: Some(2),
        ..Limits::default()
    });
    fill(&pool, 5).await;
    assert_eq!(open_sockets(&pool), 2);
}

#[tokio::test(start_paused = true)]
async fn use_does_not_extend_a_lifetime() {
    let pool = pool(Limits {
        max_lifetime: Some(MINUTE),
        ..Limits::default()
    });
    assert_eq!(use_once(&pool).await, 1);
    sleep(MINUTE * 2 / 3).await;
    assert_eq!(use_once(&pool).await, 1);
    sleep(MINUTE * 2 / 3).await;
    assert_eq!(use_once(&pool).await, 2);
    assert_eq!(open_sockets(&pool), 1);
}

#[tokio::test(start_paused = true)]
async fn only_connections_that_go_unused_reach_the_idle_time() {
    let pool = pool(Limits {
        max_idle_time: Some(MINUTE),
        ..Limits::default()
    });
    fill(&pool, 3).await;
    for _ in 0..2 {
        sleep(MINUTE * 2 / 3).await;
        assert_eq!(use_once(&pool).await, 3);
    }
    assert_eq!(open_sockets(&pool), 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_era_retires_both_idle_and_lent_connections() {
    let pool = pool(Limits::default());
    fill(&pool, 2).await;
    let lease = pool.acquire().await.unwrap();
    pool.manager().era.fetch_add(1, Relaxed);
    lease.release();
    assert_eq!(use_once(&pool).await, 3);
    assert_eq!(open_sockets(&pool), 1);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_was_opening_when_the_era_changed_is_not_reused() {
    let pool = pool(Limits::default());
    let failover = async {
        sleep(HANDSHAKE / 2).await;
        pool.manager().era.fetch_add(1, Relaxed);
    };
    let (first, ()) = tokio::join!(use_once(&pool), failover);
    assert_eq!(first, 1);
    assert_eq!(use_once(&pool).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_failed_test_leads_to_a_new_connection_and_no_second_test() {
    let pool = pool(Limits::default());
    fill(&pool, 2).await;
    assert_eq!(pool.manager().pings.load(Relaxed), 0);
    let mut lease = pool.acquire().await.unwrap();
    lease.is_broken = true;
    lease.release();

    pool.manager().pings.store(0, Relaxed);
    assert_eq!(use_once(&pool).await, 3);
    assert_eq!(pool.manager().pings.load(Relaxed), 1);
    assert_eq!(open_sockets(&pool), 2);
}

#[tokio::test(start_paused = true)]
async fn closing_hands_over_the_idle_connections_and_refuses_new_callers() {
    let pool = pool(Limits::default());
    fill(&pool, 2).await;
    let numbers: Vec<_> = pool.close().iter().map(|idle| idle.number).collect();
    assert_eq!(numbers, [1, 2]);
    assert_eq!(pool.acquire().await.err(), Some(AcquireError::Closed));
}

#[tokio::test(start_paused = true)]
async fn closing_refuses_a_caller_who_is_waiting() {
    let pool = pool_of_one();
    let _lease = pool.acquire().await.unwrap();
    let (outcome, idle) = tokio::join!(pool.acquire(), async {
        sleep(MINUTE).await;
        pool.close()
    });
    assert_eq!(outcome.err(), Some(AcquireError::Closed));
    assert!(idle.is_empty());
}

#[tokio::test(start_paused = true)]
async fn callers_whose_connections_do_not_open_take_a_released_one() {
    for holding_time in [Duration::from_millis(1), MINUTE] {
        let pool = pool(Limits::default());
        let only = pool.acquire().await.unwrap();
        pool.manager().is_full.store(true, Relaxed);
        let release = async {
            sleep(holding_time).await;
            only.release();
        };
        let all = async { tokio::join!(use_once(&pool), use_once(&pool), release) };
        assert_eq!(timeout(2 * MINUTE, all).await, Ok((1, 1, ())));
    }
}
