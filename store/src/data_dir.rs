//! The files that the server keeps for itself.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use secrecy::SecretString;

pub const SQLITE_FILE: &str = "nunatak.db";
pub const WAREHOUSE: &str = "warehouse";
pub const SECRET_KEY_FILE: &str = "secret-key";

/// Opens a file for writing, creating its folder as usual and the file itself with mode 0600.
pub fn open_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    OpenOptions::new()
        .mode(0o600)
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)
}

/// Waits for an exclusive lock, which lasts until the file is dropped.
pub fn lock_file(path: &Path) -> io::Result<File> {
    let file = open_private(path)?;
    file.lock()?;
    Ok(file)
}

fn use_marker(database: &Path) -> io::Result<File> {
    open_private(&database.with_added_extension("in-use"))
}

/// Shows, until the file is dropped, that a server has this SQLite database open.
pub fn mark_in_use(database: &Path) -> io::Result<File> {
    let file = use_marker(database)?;
    file.lock_shared().map(|()| file)
}

/// Keeps servers off a SQLite database until the file is dropped. `None` if one is on it.
pub fn exclude_servers(database: &Path) -> io::Result<Option<File>> {
    let file = use_marker(database)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        outcome => outcome.map(|()| Some(file)).map_err(Into::into),
    }
}

/// The stored secret key. The first start stores `fresh`.
pub fn secret_key(folder: &Path, fresh: String) -> io::Result<SecretString> {
    let path = folder.join(SECRET_KEY_FILE);
    let mut file = lock_file(&path)?;
    let stored = fs::read_to_string(&path)?;
    if !stored.trim().is_empty() {
        return Ok(stored.trim().into());
    }
    file.write_all(format!("{fresh}\n").as_bytes())?;
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(fresh.into())
}
