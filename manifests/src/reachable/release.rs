//! Hands out the files that snapshots no longer need, in an order in which they are safe to delete.
//!
//! A file comes only after all the files that it names: data files before their manifest, and
//! manifests before their list. So a clean-up that was interrupted can find the remaining ones
//! again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::join;
use nunatak_catalog::memory::Held;
use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::Location;
use tokio::sync::mpsc::{self, Sender};

use super::Reachable;
use super::marks::Marks;
use super::walk::{self, LISTS_IN_ROUND, Named, Walk, is_about_the_file};

/// How many files are handed out at a time. S3 deletes this many in one call.
const BATCH: usize = 1000;
/// Covers the few batches that are being filled, are waiting, or are being deleted.
const BATCHES_BYTES: usize = 2 << 20;
/// A longer path names no file that could be deleted, and only its start is kept for the note.
const MAX_PATH_BYTES: usize = 1100;

/// The files that only one expired snapshot led to.
///
/// Delete them in the order of the fields. Each file then goes after all the files that it names,
/// so a clean-up that was interrupted can find the remaining ones again.
#[derive(Default)]
pub struct Released {
    /// The data files and delete files.
    pub content: Vec<String>,
    pub manifests: Vec<String>,
    /// The manifest list.
    pub list: Option<String>,
}

/// A batch of files to delete. Each has to be gone before the next batch is begun.
pub enum Unneeded {
    /// Data files and delete files.
    Content(Vec<String>),
    Manifests(Vec<String>),
    Lists(Vec<String>),
    /// A list or a manifest cannot be read, so files that it names are left behind.
    Unreadable(Error),
}

/// One pass over the files that some lists lead to.
struct Release<'a> {
    walk: Walk<'a>,
    marks: &'a Marks,
    content: Arc<Content>,
    /// Nothing of a dropped table stays: neither a file that a manifest marks as removed, nor a
    /// list or a manifest that is damaged.
    is_dropped: bool,
}

/// Gathers the files that many manifests name into full batches.
struct Content {
    pending: Mutex<Vec<String>>,
    batches: Sender<Unneeded>,
}

/// What reading a list or a manifest has shown.
enum Reading<T> {
    Whole(T),
    /// An earlier attempt has deleted it, or it is not a file of the table.
    Absent,
    Unreadable,
}

impl Reachable<'_> {
    /// Returns the files that an expired snapshot's manifest list leads to, and that are not
    /// needed. No file is returned twice, even by different calls. A list or a manifest that no
    /// longer exists is passed over.
    pub async fn release(&mut self, list: &str) -> Result<Released> {
        let (batches, mut received) = mpsc::channel(1);
        let gather = async move {
            let mut released = Released::default();
            while let Some(batch) = received.recv().await {
                match batch {
                    Unneeded::Content(files) => released.content.extend(files),
                    Unneeded::Manifests(files) => released.manifests.extend(files),
                    Unneeded::Lists(mut files) => released.list = files.pop(),
                    Unneeded::Unreadable(error) => return Err(error),
                }
            }
            Ok(released)
        };
        let lists = [list.to_owned()];
        let (sent, released) = join(self.release_expired(&lists, batches), gather).await;
        let released = released?;
        sent.map(|()| released)
    }

    /// Sends to `batches` the files that the lists of expired snapshots lead to, and that are not
    /// needed. A manifest that cannot be read stays, and so does each list that names it.
    ///
    /// Snapshots may be added meanwhile, so pass each batch through [`Self::without_needed`] just
    /// before deleting it.
    pub async fn release_expired(&self, lists: &[String], batches: Sender<Unneeded>) -> Result<()> {
        Release::new(self, batches, false).run(lists, &[]).await
    }

    /// Sends to `batches` every file that a dropped table's lists lead to. `manifests` are those
    /// that snapshots of format version 1 name themselves.
    pub async fn release_dropped(
        &self,
        lists: &[String],
        manifests: &[String],
        batches: Sender<Unneeded>,
    ) -> Result<()> {
        Release::new(self, batches, true)
            .run(lists, manifests)
            .await
    }
}

impl<'a> Release<'a> {
    fn new(reachable: &'a Reachable<'a>, batches: Sender<Unneeded>, is_dropped: bool) -> Self {
        Self {
            walk: Walk::new(reachable),
            marks: &reachable.marks,
            content: Arc::new(Content {
                pending: Mutex::default(),
                batches,
            }),
            is_dropped,
        }
    }

    async fn run(&self, lists: &[String], manifests: &[String]) -> Result<()> {
        let _batches = self.marks.allowance.charge(BATCHES_BYTES)?;
        for paths in manifests.chunks(BATCH) {
            let mut named = Vec::new();
            for path in paths.iter().filter(|path| self.marks.claim(path)) {
                named.push(Named {
                    path: path.clone(),
                    live_files: None,
                });
            }
            self.release_manifests(named).await?;
        }
        for round in lists.chunks(LISTS_IN_ROUND) {
            self.release_lists(round.to_vec()).await?;
        }
        Ok(())
    }

    async fn release_lists(&self, round: Vec<String>) -> Result<()> {
        let mut lists = Vec::new();
        let mut manifests = Vec::new();
        let mut charges = Vec::new();
        for (list, reading) in self
            .walk
            .overlapped(round, |list| self.read_list(list))
            .await?
        {
            match reading {
                Reading::Whole(Held { value, charge }) => {
                    lists.push(list);
                    manifests.extend(value);
                    charges.push(charge);
                }
                Reading::Unreadable if self.is_dropped => lists.push(list),
                Reading::Unreadable | Reading::Absent => {}
            }
        }
        let mut manifests = manifests.into_iter().peekable();
        while manifests.peek().is_some() {
            let batch = manifests.by_ref().take(BATCH).collect();
            self.release_manifests(batch).await?;
        }
        // Damage is rare, so the lists are read again then, and what each names is not remembered.
        if self.marks.has_unreadable() {
            let checked = self
                .walk
                .overlapped(lists, |list| self.unless_it_names_unreadable(list))
                .await?;
            lists = checked.into_iter().flatten().collect();
        }
        self.send_files(Unneeded::Lists, lists).await
    }

    /// Claims a list and its manifests, and returns those manifests that no other list has claimed.
    async fn read_list(&self, list: String) -> Result<(String, Reading<Held<Vec<Named>>>)> {
        if !self.marks.claim(&list) {
            return Ok((list, Reading::Absent));
        }
        let is_dropped = self.is_dropped;
        let read = self.walk.read(&list, move |bytes, marks| {
            // Nothing is claimed until the list has proved readable, or another list that names the
            // same manifest would be deleted before it.
            let is_open = |path: &str| !marks.was_visited(path) && !marks.is_claimed(path);
            let (mut manifests, _) = walk::manifests_in(bytes, marks, is_open)?;
            walk::retain(&mut manifests, |path| marks.claim(path));
            if is_dropped {
                for manifest in &mut manifests.value {
                    manifest.live_files = None;
                }
            }
            marks.pay()?;
            Ok(manifests)
        });
        let reading = self.judge(&list, read.await).await?;
        Ok((list, reading))
    }

    async fn unless_it_names_unreadable(&self, list: String) -> Result<Option<String>> {
        let read = self.walk.read(&list, |bytes, marks| {
            let (unreadable, _) =
                walk::manifests_in(bytes, marks, |path| marks.is_unreadable(path))?;
            Ok(unreadable.is_empty())
        });
        match self.judge(&list, read.await).await? {
            Reading::Whole(true) => Ok(Some(list)),
            _ => Ok(None),
        }
    }

    async fn release_manifests(&self, manifests: Vec<Named>) -> Result<()> {
        let emptied = self
            .walk
            .overlapped(manifests, |named| self.read_manifest(named))
            .await?;
        let rest = std::mem::take(&mut *self.content.pending());
        self.send_files(Unneeded::Content, rest).await?;
        let emptied = emptied.into_iter().flatten().collect();
        self.send_files(Unneeded::Manifests, emptied).await
    }

    /// Claims the files that a manifest names, and returns the manifest if it is to be deleted.
    async fn read_manifest(&self, Named { path, live_files }: Named) -> Result<Option<String>> {
        let content = Arc::clone(&self.content);
        let is_dropped = self.is_dropped;
        let read = self.walk.read(&path, move |bytes, marks| {
            let mut files = Vec::new();
            walk::for_each_path(bytes, live_files, marks, |file, is_live| {
                if is_live || is_dropped {
                    files.push(file[..file.floor_char_boundary(MAX_PATH_BYTES)].to_owned());
                }
                if files.len() == BATCH {
                    content.offer(std::mem::take(&mut files), marks)?;
                }
                Ok(())
            })?;
            Ok(content.offer(files, marks)?)
        });
        Ok(match self.judge(&path, read.await).await? {
            Reading::Whole(()) => Some(path),
            Reading::Absent => None,
            Reading::Unreadable if self.is_dropped => Some(path),
            Reading::Unreadable => {
                self.marks.mark_unreadable(&path);
                None
            }
        })
    }

    /// Decides whether the pass can go on after an attempt to read a file, and reports damage.
    async fn judge<T>(&self, path: &str, outcome: Result<T>) -> Result<Reading<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Reading::Whole(value)),
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(Reading::Absent),
            Err(error) if !is_about_the_file(error.kind) => return Err(error),
            Err(error) => error,
        };
        if self.is_dropped {
            let located = Location::parse(path).and_then(|file| self.marks.reader.locate(&file));
            if located.is_err() {
                return Ok(Reading::Absent);
            }
            // Storage may allow the read later, and deleting the file would lose what it names.
            if error.kind == ErrorKind::Forbidden {
                return Err(error);
            }
        }
        self.send(Unneeded::Unreadable(error)).await?;
        Ok(Reading::Unreadable)
    }

    async fn send_files(
        &self,
        kind: fn(Vec<String>) -> Unneeded,
        mut files: Vec<String>,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        // Reads end in any order, and a dry run should name the same files as the real one.
        files.sort_unstable();
        self.send(kind(files)).await
    }

    async fn send(&self, batch: Unneeded) -> Result<()> {
        self.content.batches.send(batch).await.map_err(unwanted)
    }
}

impl Content {
    fn pending(&self) -> MutexGuard<'_, Vec<String>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds those of `files` that can be claimed. It blocks while a full batch waits to be taken.
    fn offer(&self, mut files: Vec<String>, marks: &Marks) -> Result<()> {
        files.retain(|file| marks.claim_content(file));
        marks.pay()?;
        let mut pending = self.pending();
        pending.extend(files);
        if pending.len() < BATCH {
            return Ok(());
        }
        let full = Unneeded::Content(pending.drain(..BATCH).collect());
        drop(pending);
        self.batches.blocking_send(full).map_err(unwanted)
    }
}

fn unwanted<T>(_: mpsc::error::SendError<T>) -> Error {
    ErrorKind::Internal.with("The deletion has stopped")
}
