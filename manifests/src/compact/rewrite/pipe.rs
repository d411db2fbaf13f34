//! Connects a thread that makes batches of rows to one that takes them, with a few batches between
//! the two.

use std::sync::Arc;

use arrow_array::RecordBatch;
use nunatak_catalog::memory::{Budget, Reservation};
use nunatak_catalog::{Error, ErrorKind, Result};
use tokio::sync::mpsc;

use super::blocking::{self, DECODING, ENCODING, Stage};
use crate::compact::attempt::Attempt;

/// Only very small batches reach this number before they fill the queue's memory.
const BATCHES_IN_FLIGHT: usize = 1024;

/// Takes batches of rows, on the thread that makes them.
pub(super) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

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
    /// How much of that the queue has without the consumer's [`Receiver::spare`].
    own_bytes: usize,
}

pub(super) struct Receiver {
    pub stage: Arc<Stage>,
    channel: mpsc::Receiver<Message>,
    has_lost_sender: bool,
    /// Half of the consumer's own memory. If it drops this, the queue has that memory instead, and
    /// the producer can get further ahead.
    pub spare: Option<Reservation>,
}

fn broken() -> Error {
    ErrorKind::Internal.with("A thread of the compaction has stopped")
}

impl Sender {
    pub fn send(&self, batch: RecordBatch) -> Result<()> {
        // A batch that is larger than the queue has it to itself.
        let bytes = batch.get_array_memory_size().min(self.own_bytes);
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
    let own_bytes = attempt.allowance.for_the_queue();
    let spare_bytes = attempt.allowance.for_writing() / 2;
    let queue = Budget::new(own_bytes + spare_bytes);
    let spare = queue.try_reserve(spare_bytes);
    let shared = Arc::clone(attempt);
    let producer = blocking::run(&DECODING, move |stage| {
        let sender = Sender {
            stage: Arc::clone(stage),
            channel: sending,
            queue,
            own_bytes,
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
            spare,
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
