//! A pool of database connections that does no I/O of its own.
//!
//! A [`Pool`] lends out connections, one for each [`Lease`]. It prefers the idle connection that
//! was used most recently, and otherwise asks its [`Manager`] for a new one. [`Limits`] say how
//! many connections there may be, and how old.
//!
//! A connection returns to the pool only through [`Lease::release`]. Dropping a lease closes its
//! connection, because an error or a cancelled future may have left a statement or a transaction
//! unfinished on it.
//!
//! The pool sets no time limits: the caller puts one around [`Pool::acquire`], or the manager puts
//! one around each of its steps. Every method is safe to cancel.
//!
//! sqlx's pool suits neither of our two uses. It pings each connection that comes back, which
//! doubles the round trips of the store's reads. That ping has no time limit, so each reply that
//! the network swallows costs the pool a connection for good. And it cannot have the outbound
//! guard check the address of each new connection, as the JDBC backend must.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

/// A caller whose new connection takes longer than this also takes one that is released. A pooler
/// that has no session left keeps a new connection waiting for as long as the others stay open.
const SLOW_CONNECT: Duration = Duration::from_secs(1);

/// Makes a pool's connections, and judges whether an idle one may be used again.
pub trait Manager {
    type Connection;
    type Error;

    /// Opens a connection that is ready for use.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, Self::Error>> + Send;

    /// A number that changes when every open connection has become suspect, as after a failover.
    /// A connection is reused only in the era in which the pool began to open it.
    fn era(&self) -> u64 {
        0
    }

    /// Tests an idle connection before it is lent out. If it fails, the pool closes it and opens a
    /// new one, so a caller waits for at most one test. By default, nothing is tested.
    fn is_alive(&self, _connection: &mut Self::Connection) -> impl Future<Output = bool> + Send {
        std::future::ready(true)
    }
}

/// The bounds of a pool. `None`, the default, means no bound.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// How many leases may be out at once. Further callers wait, in the order of their arrival.
    pub max_leases: Option<usize>,
    /// How many idle connections are kept. One that is released beyond this is closed.
    pub max_idle: Option<usize>,
    /// How long after it was opened a connection may still be lent out.
    pub max_lifetime: Option<Duration>,
    /// How long after its last release a connection may still be lent out.
    pub max_idle_time: Option<Duration>,
}

/// Why [`Pool::acquire`] gave no lease.
#[derive(Debug, PartialEq, Eq)]
pub enum AcquireError<E> {
    /// [`Pool::close`] has been called.
    Closed,
    /// The manager could not open a connection.
    Connect(E),
}

/// How many connections a pool has at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// The leases that are out, and those whose connection is being opened.
    pub leased: usize,
    pub idle: usize,
    pub max_leases: usize,
}

/// A handle on a pool. Its clones share the same connections.
pub struct Pool<M: Manager>(Arc<Shared<M>>);

struct Shared<M: Manager> {
    manager: M,
    limits: Limits,
    /// Each lease holds one permit.
    permits: Arc<Semaphore>,
    /// The last entry is the one that was released most recently.
    idle: Mutex<Vec<Idle<M::Connection>>>,
    /// The callers whose new connection is slow to open, oldest first.
    stalled: Mutex<Stalled<M::Connection>>,
}

type Stalled<C> = VecDeque<oneshot::Sender<Pooled<C>>>;

struct Pooled<C> {
    connection: C,
    opened_at: Instant,
    era: u64,
}

struct Idle<C> {
    pooled: Pooled<C>,
    released_at: Instant,
}

/// A connection that is in use. Dropping the lease without [`Lease::release`] closes it.
pub struct Lease<M: Manager> {
    // Fields drop in this order, so the connection is closed before the next caller gets the
    // permit.
    pooled: Pooled<M::Connection>,
    pool: Pool<M>,
    _permit: OwnedSemaphorePermit,
}

impl<M: Manager> Clone for Pool<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M: Manager> Pool<M> {
    /// Makes an empty pool. Connections are opened when they are first needed.
    pub fn new(manager: M, limits: Limits) -> Self {
        let permits = limits.max_leases.unwrap_or(Semaphore::MAX_PERMITS);
        Self(Arc::new(Shared {
            manager,
            limits,
            permits: Arc::new(Semaphore::new(permits)),
            idle: Mutex::default(),
            stalled: Mutex::default(),
        }))
    }

    pub fn manager(&self) -> &M {
        &self.0.manager
    }

    pub fn usage(&self) -> Usage {
        let max_leases = self.0.limits.max_leases.unwrap_or(Semaphore::MAX_PERMITS);
        Usage {
            leased: max_leases - self.0.permits.available_permits(),
            idle: self.idle().len(),
            max_leases,
        }
    }

    /// Waits until another lease is allowed, and lends an idle connection or a new one.
    pub async fn acquire(&self) -> Result<Lease<M>, AcquireError<M::Error>> {
        let permit = Arc::clone(&self.0.permits)
            .acquire_owned()
            .await
            .map_err(|_| AcquireError::Closed)?;
        let pooled = match self.reuse().await {
            Some(pooled) => pooled,
            // Connecting is rare and its future is large. The box keeps it out of every caller's.
            None => Box::pin(self.open_or_take_over())
                .await
                .map_err(AcquireError::Connect)?,
        };
        Ok(Lease {
            pooled,
            pool: self.clone(),
            _permit: permit,
        })
    }

    /// Refuses all waiting and future callers, and returns the idle connections so that the caller
    /// can take leave of the database. Leases that are out stay usable.
    pub fn close(&self) -> Vec<M::Connection> {
        self.0.permits.close();
        let idle = std::mem::take(&mut *self.idle());
        idle.into_iter()
            .map(|idle| idle.pooled.connection)
            .collect()
    }

    async fn reuse(&self) -> Option<Pooled<M::Connection>> {
        let mut pooled = self.take_idle()?;
        if self.manager().is_alive(&mut pooled.connection).await {
            Some(pooled)
        } else {
            None
        }
    }

    /// Takes the most recently used connection that is still current, and closes the outdated ones
    /// that it meets on the way.
    fn take_idle(&self) -> Option<Pooled<M::Connection>> {
        let mut idle = self.idle();
        if let Some(limit) = self.0.limits.max_idle_time {
            idle.retain(|idle| idle.released_at.elapsed() < limit);
        }
        while let Some(Idle { pooled, .. }) = idle.pop() {
            if self.is_current(&pooled) {
                return Some(pooled);
            }
        }
        None
    }

    fn is_current(&self, pooled: &Pooled<M::Connection>) -> bool {
        let max_lifetime = self.0.limits.max_lifetime;
        pooled.era == self.manager().era()
            && max_lifetime.is_none_or(|limit| pooled.opened_at.elapsed() < limit)
    }

    async fn open_or_take_over(&self) -> Result<Pooled<M::Connection>, M::Error> {
        let take_over = async {
            tokio::time::sleep(SLOW_CONNECT).await;
            let (sender, released) = oneshot::channel();
            self.stalled().retain(|caller| !caller.is_closed());
            self.stalled().push_back(sender);
            match self.reuse().await {
                Some(pooled) => Some(pooled),
                None => released.await.ok(),
            }
        };
        tokio::select! {
            biased;
            opened = self.open() => opened,
            Some(pooled) = take_over => Ok(pooled),
        }
    }

    /// Gives a connection to the oldest stalled caller. Returns it if there is none.
    fn hand_over(&self, mut pooled: Pooled<M::Connection>) -> Option<Pooled<M::Connection>> {
        let mut stalled = self.stalled();
        while !stalled.is_empty() && self.is_current(&pooled) {
            pooled = stalled.pop_front()?.send(pooled).err()?;
        }
        Some(pooled)
    }

    async fn open(&self) -> Result<Pooled<M::Connection>, M::Error> {
        // The era is read first, so that a failover during the handshake outdates the connection.
        let era = self.manager().era();
        let connection = self.manager().connect().await?;
        Ok(Pooled {
            connection,
            opened_at: Instant::now(),
            era,
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Idle<M::Connection>>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stalled(&self) -> MutexGuard<'_, Stalled<M::Connection>> {
        self.0
            .stalled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: Manager> Lease<M> {
    pub fn manager(&self) -> &M {
        self.pool.manager()
    }

    /// Gives the connection back. It must have no statement under way and no transaction open.
    pub fn release(self) {
        // The permit is dropped last, so the caller who gets it finds this connection idle.
        let mut idle = self.pool.idle();
        let Some(pooled) = self.pool.hand_over(self.pooled) else {
            return;
        };
        let max_idle = self.pool.0.limits.max_idle;
        if max_idle.is_none_or(|limit| idle.len() < limit) {
            idle.push(Idle {
                pooled,
                released_at: Instant::now(),
            });
        }
    }
}

impl<M: Manager> Deref for Lease<M> {
    type Target = M::Connection;

    fn deref(&self) -> &M::Connection {
        &self.pooled.connection
    }
}

impl<M: Manager> DerefMut for Lease<M> {
    fn deref_mut(&mut self) -> &mut M::Connection {
        &mut self.pooled.connection
    }
}
