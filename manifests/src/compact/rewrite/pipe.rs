//! Connects a thread that makes batches of rows to one that takes them, with a few batches between
//! the two.

use std::sync::Arc;

use arrow_array::RecordBatch;
use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::mpsc;

use super::blocking::{self, DECODING, ENCODING, Stage};
use crate::compact::attempt::Attempt;

const BATCHES_IN_FLIGHT: usize = 16;

enum Message {
    /// A batch that is not empty, and its share of the memory between the two threads.
    Rows(RecordBatch, Reservation),
    /// All rows have been sent. A producer that fails closes the channel without sending this, so
    /// the consumer never finishes a file that lacks rows.
    End,
}

pub(super) struct Sender {
    pub stage: Arc<Stage>,
    channel: mpsc::Sender<Message>,
    /// The memory for the batches that the consumer has yet to take.
    queue: Budget,
}

pub(super) struct Receiver {
    pub stage: Arc<Stage>,
    channel: mpsc::Receiver<Message>,
    has_lost_sender: bool,
}

fn broken() -> Error {
    ErrorKind::Internal.with("A thread of the compaction has stopped")
}

impl Sender {
    pub fn send(&self, batch: RecordBatch) -> Result<()> {
        // A batch that is larger than the queue has it to itself.
        let bytes = batch.get_array_memory_size().min(self.queue.capacity());
        let place = self.queue.reserve(bytes, "A batch of rows");
        self.put(Message::Rows(batch, self.stage.wait(place)??))
    }

    fn put(&self, message: Message) -> Result<()> {
        let sent = self.stage.wait(self.channel.send(message))?;
        sent.map_err(|_| broken())
    }
}

impl Receiver {
    /// Succeeds only if `visit` has had every batch.
    pub fn for_each(&mut self, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        loop {
            match self.stage.wait(self.channel.recv())? {
                Some(Message::Rows(batch, _place)) => visit(batch)?,
                Some(Message::End) => return Ok(()),
                None => {
                    self.has_lost_sender = true;
                    return Err(broken());
                }
            }
        }
    }
}

/// Runs the two threads to their end. If one fails the other does too, for want of it, and the
/// error is that of the first.
pub(super) async fn run<P: Send + 'static, C: Send + 'static>(
    attempt: &Arc<Attempt>,
    produce: impl FnOnce(&Attempt, &Sender) -> Result<P> + Send + 'static,
    consume: impl FnOnce(&Attempt, &mut Receiver) -> Result<C> + Send + 'static,
) -> Result<(P, C)> {
    let (sending, receiving) = mpsc::channel(BATCHES_IN_FLIGHT);
    let shared = Arc::clone(attempt);
    let producer = blocking::run(&DECODING, move |stage| {
        let sender = Sender {
            stage: Arc::clone(stage),
            channel: sending,
            queue: Budget::new(shared.allowance.for_the_queue()),
        };
        let produced = produce(&shared, &sender)?;
        sender.put(Message::End)?;
        Ok(produced)
    });
    let shared = Arc::clone(attempt);
    let in_progress = attempt.rewriter.writes.token();
    let consumer = blocking::run(&ENCODING, move |stage| {
        let _in_progress = in_progress;
        let mut receiver = Receiver {
            stage: Arc::clone(stage),
            channel: receiving,
            has_lost_sender: false,
        };
        match consume(&shared, &mut receiver) {
            Err(_) if receiver.has_lost_sender => Ok(None),
            outcome => outcome.map(Some),
        }
    });
    let (consumed, produced) = tokio::join!(consumer, producer);
    let consumed = consumed?;
    Ok((produced?, consumed.ok_or_else(broken)?))
}
