//! Finds, adds and sets aside the numbered metadata files of one Hadoop table.
//!
//! The file `version-hint.text` names the latest number. Writers update it after their commit and
//! without a condition, so it can be stale or missing, and is only ever a shortcut.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{ErrorKind, Result, SwapOutcome, is_metadata_file};
use nunatak_storage::{Children, Error as StorageError, Exclusive, Location, Storage};

pub(super) const METADATA: &str = "metadata";
/// The start of the name of a folder in `metadata` to which a dropped table's versions were moved.
pub(super) const DROPPED: &str = "dropped-";
const HINT: &str = "version-hint.text";
const MAX_HINT_BYTES: usize = 1024;
/// The endings that a version's file can have, in the order in which Java tries them.
const ENDINGS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];
const LISTING_ATTEMPTS: usize = 5;
const MOVES_AT_ONCE: usize = 16;

pub(super) struct Versions<'a> {
    storage: &'a Storage,
    /// The table's `metadata` folder.
    folder: Location,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub number: u32,
    pub file: Location,
    /// The store's stamp of the file. It tells this file from one of the same name that an earlier
    /// table had.
    pub stamp: String,
}

/// The N of a file called `vN.metadata.json`, with any of Java's endings.
pub(super) fn number_of(file_name: &str) -> Option<u32> {
    let rest = file_name.strip_prefix('v')?;
    let digits = ENDINGS
        .iter()
        .filter_map(|ending| rest.strip_suffix(ending))
        .min_by_key(|digits| digits.len())?;
    digits
        .parse()
        .ok()
        .filter(|number: &u32| number.to_string() == digits)
}

impl<'a> Versions<'a> {
    pub fn of(storage: &'a Storage, table: &Location) -> Result<Self> {
        Ok(Self {
            storage,
            folder: table.join(METADATA)?,
        })
    }

    pub async fn listing(&self) -> Result<Children> {
        Ok(self
            .storage
            .children(&self.folder)
            .await?
            .unwrap_or_default())
    }

    /// Looks for a version under each of the endings.
    pub async fn get(&self, number: u32) -> Result<Option<Version>> {
        let look = |ending| async move {
            let file = self.folder.join(&format!("v{number}{ending}"))?;
            Ok::<_, StorageError>(self.storage.stamp(&file).await?.map(|stamp| Version {
                number,
                file,
                stamp,
            }))
        };
        Ok(try_join_all(ENDINGS.map(look))
            .await?
            .into_iter()
            .flatten()
            .next())
    }

    /// The version that the hint names, if there is a hint, it is a number, and that version
    /// exists.
    pub async fn hinted(&self) -> Result<Option<Version>> {
        let text = match self
            .storage
            .read(&self.folder.join(HINT)?, MAX_HINT_BYTES)
            .await
        {
            Err(StorageError::NotFound(_) | StorageError::TooLarge { .. }) => return Ok(None),
            outcome => outcome?,
        };
        let text = String::from_utf8_lossy(&text);
        match text.trim_start_matches('\u{feff}').trim().parse() {
            Ok(number) => self.get(number).await,
            Err(_) => Ok(None),
        }
    }

    /// Finds the current version. The hint is trusted only if no version follows it. Otherwise the
    /// folder is listed, because probing upward from a stale hint could stop at a gap.
    pub async fn latest(&self) -> Result<Option<Version>> {
        if let Some(hinted) = self.hinted().await?
            && self.get(hinted.number.saturating_add(1)).await?.is_none()
            && self.has_no_gap_above(&hinted).await?
        {
            return Ok(Some(hinted));
        }
        for _ in 0..LISTING_ATTEMPTS {
            let files = self.listing().await?.files;
            let Some(highest) = files.iter().filter_map(|file| number_of(file)).max() else {
                if !files.iter().any(|file| is_metadata_file(file)) {
                    return Ok(None);
                }
                return Err(ErrorKind::BadRequest.with(format!(
                    "{} holds metadata, but no vN.metadata.json: the table belongs to another \
                     kind of catalog",
                    self.folder
                )));
            };
            // The file is gone only if later commits have cleared it away since the listing.
            if let Some(version) = self.get(highest).await? {
                return Ok(Some(version));
            }
        }
        Err(ErrorKind::Unavailable.with(format!(
            "The latest version in {} is listed but cannot be found",
            self.folder
        )))
    }

    /// Whether a version's successor is missing because it was never written, and not because it
    /// was deleted. Old versions are deleted oldest first, so that holds if this version still
    /// exists.
    async fn has_no_gap_above(&self, version: &Version) -> Result<bool> {
        Ok(self.storage.stamp(&version.file).await?.is_some())
    }

    /// Commits by creating `file`, the version after `base`, unless another writer has created it.
    pub async fn add(
        &self,
        custody: &Custody,
        base: Option<&Version>,
        file: &Location,
        content: bytes::Bytes,
    ) -> Result<SwapOutcome> {
        let number = base.map_or(1, |base| base.number.saturating_add(1));
        // A Java writer may have taken the number under another ending.
        if self.get(number).await?.is_some() {
            return Ok(SwapOutcome::Conflict);
        }
        custody.delete_checksum_of(file).await?;
        match self.storage.create_exclusively(file, content).await? {
            Exclusive::Created => {}
            Exclusive::Taken => return Ok(SwapOutcome::Conflict),
            Exclusive::Unknown(cause) => return Ok(SwapOutcome::Unknown(cause)),
        }
        // A version's name is also free once old versions have been cleared away, or the table has
        // been dropped. So the create proves nothing unless the base is still there.
        if let Some(base) = base {
            match self.storage.stamp(&base.file).await {
                Ok(Some(stamp)) if stamp == base.stamp => {}
                Ok(_) => return Ok(self.withdraw(custody, number, file).await),
                Err(error) => return Ok(SwapOutcome::Unknown(error.to_string())),
            }
        }
        let hint = self.folder.join(HINT)?;
        if let Err(error) = custody.replace(&hint, number.to_string().into()).await {
            tracing::warn!(folder = %self.folder, %error, "cannot update a version hint");
        }
        Ok(SwapOutcome::Committed)
    }

    /// Decides the outcome of a commit whose base has gone. If later commits had cleared the base
    /// away, there would be a later version. If there is none, the table was dropped, and the new
    /// file is deleted so that it does not bring the table back.
    async fn withdraw(&self, custody: &Custody, number: u32, file: &Location) -> SwapOutcome {
        let highest = self
            .listing()
            .await
            .ok()
            .and_then(|found| found.files.iter().filter_map(|file| number_of(file)).max());
        if highest == Some(number) && custody.delete(std::slice::from_ref(file)).await.is_ok() {
            return SwapOutcome::Conflict;
        }
        SwapOutcome::Unknown("the version that it built on has been removed".into())
    }

    pub fn new_dropped_folder(&self) -> Result<Location> {
        Ok(self
            .folder
            .join(&format!("{DROPPED}{}", uuid::Uuid::now_v7().simple()))?)
    }

    /// Drops the table by moving its versions to the folder `aside`, and returns the new location
    /// of the latest one.
    ///
    /// The latest version is moved last, so that a failure halfway leaves the table as it was.
    pub async fn set_aside(&self, custody: &Custody, aside: &Location) -> Result<Option<Location>> {
        custody.delete(&[self.folder.join(HINT)?]).await?;
        let move_aside = async |name: String| {
            let file = self.folder.join(&name)?;
            let target = aside.join(&name)?;
            match custody.move_file(&file, &target).await {
                Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
                Err(error) => Err(error),
                Ok(()) => Ok(Some(target)),
            }
        };
        let mut latest = None;
        let mut highest = 0;
        // Each further round moves the versions that were committed during the round before. It
        // leaves lower numbers alone, since those would belong to a new table of the same name.
        loop {
            let mut names = self.listing().await?.files;
            let is_first_round = highest == 0;
            names.retain(|name| match number_of(name) {
                Some(number) => number > highest,
                None => is_first_round && is_metadata_file(name),
            });
            names.retain(|name| {
                custody
                    .locate(&format!("{}/{name}", self.folder.as_str()))
                    .is_some()
            });
            names.sort_by_key(|name| number_of(name));
            let Some(last) = names.pop() else {
                return Ok(latest);
            };
            highest = number_of(&last).unwrap_or(u32::MAX);
            let moves: Vec<_> = names.into_iter().map(&move_aside).collect();
            stream::iter(moves)
                .buffer_unordered(MOVES_AT_ONCE)
                .try_collect::<Vec<_>>()
                .await?;
            latest = move_aside(last).await?.or(latest);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_javas_three_spellings_are_versions() {
        let names = [
            "v7.metadata.json",
            "v7.gz.metadata.json",
            "v7.metadata.json.gz",
        ];
        assert_eq!(names.map(super::number_of), [Some(7); 3]);
        let others = [
            "v07.metadata.json",
            "v+7.metadata.json",
            "00007-a.metadata.json",
            "v7.json",
            ".v7.metadata.json.crc",
        ];
        assert_eq!(others.map(super::number_of), [None; 5]);
    }
}
