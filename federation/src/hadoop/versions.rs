//! The numbered metadata files of one table, and the hint at the latest.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use nunatak_catalog::custody::Custody;
use nunatak_catalog::{ErrorKind, Result, SwapOutcome, is_metadata_file};
use nunatak_storage::{Children, Error as StorageError, Exclusive, Location, Storage};

pub(super) const METADATA: &str = "metadata";
/// Starts the name of a folder in `metadata` to which a dropped table's versions were moved.
pub(super) const DROPPED: &str = "dropped-";
const HINT: &str = "version-hint.text";
const MAX_HINT_BYTES: usize = 1024;
/// In the order in which Java tries them.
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
    /// Tells it from the file of the same name that an earlier table had.
    pub stamp: String,
}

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

    /// The version that the hint names, if there is a hint, and it is a number, and that file exists.
    pub async fn hinted(&self) -> Result<Option<Version>> {
        let text = match self
            .storage
            .read(&self.folder.join(HINT)?, MAX_HINT_BYTES)
            .await
        {
            Err(StorageError::NotFound(_) | StorageError::TooLarge { .. }) => return Ok(None),
            outcome => outcome?,
        };
        match String::from_utf8_lossy(&text)
            .trim_start_matches('\u{feff}')
            .trim()
            .parse()
        {
            Ok(number) => self.get(number).await,
            Err(_) => Ok(None),
        }
    }

    /// The hint is trusted only if nothing follows it. Probing upward from a stale one could stop at a gap.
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
                    "{} holds metadata, but no vN.metadata.json: the table belongs to another kind of catalog",
                    self.folder
                )));
            };
            // It is gone only if later commits have cleared it away since the listing.
            if let Some(version) = self.get(highest).await? {
                return Ok(Some(version));
            }
        }
        Err(ErrorKind::Unavailable.with(format!(
            "The latest version in {} is listed but cannot be found",
            self.folder
        )))
    }

    /// Old versions are deleted oldest first. So if this one still exists, its successor was not deleted.
    async fn has_no_gap_above(&self, version: &Version) -> Result<bool> {
        Ok(self.storage.stamp(&version.file).await?.is_some())
    }

    /// Creates `file`, the version after `base`, unless someone else has.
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
        // A name is also free once old versions have been cleared away, or the table has been dropped.
        if let Some(base) = base {
            match self.storage.stamp(&base.file).await {
                Ok(Some(stamp)) if stamp == base.stamp => {}
                Ok(_) => return Ok(self.withdraw(custody, number, file).await),
                Err(error) => return Ok(SwapOutcome::Unknown(error.to_string())),
            }
        }
        if let Err(error) = custody
            .replace(&self.folder.join(HINT)?, number.to_string().into())
            .await
        {
            tracing::warn!(folder = %self.folder, %error, "cannot update a version hint");
        }
        Ok(SwapOutcome::Committed)
    }

    /// Settles a new version whose base has gone. Later commits would have left a later version, so if there is
    /// none, the table was dropped, and this file must not bring it back.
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

    /// Ends the table by moving its versions to `aside`, and returns the latest one there.
    ///
    /// The latest goes last, so that a failure halfway leaves the table as it was.
    pub async fn set_aside(&self, custody: &Custody, aside: &Location) -> Result<Option<Location>> {
        custody.delete(&[self.folder.join(HINT)?]).await?;
        let move_aside = async |name: String| {
            let file = self.folder.join(&name)?;
            let target = aside.join(&name)?;
            match custody.move_file(&file, &target).await {
                Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
                outcome => outcome.map(|()| Some(target)),
            }
        };
        let mut latest = None;
        let mut highest = 0;
        // Again, for any commit that got in meanwhile. A lower number would be a new table's.
        loop {
            let mut names = self.listing().await?.files;
            names.retain(|name| {
                number_of(name).map_or(highest == 0 && is_metadata_file(name), |number| {
                    number > highest
                })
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
