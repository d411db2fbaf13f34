//! Names, creates and locks the files in the server's data directory.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use secrecy::SecretString;

/// The name of the default SQLite database.
pub const SQLITE_FILE: &str = "nunatak.db";
/// The name of the folder that holds tables on the local disk by default.
pub const WAREHOUSE: &str = "warehouse";
/// The name of the file that holds a generated secret key.
pub const SECRET_KEY_FILE: &str = "secret-key";

/// Opens a file for writing, creating its folder as usual and the file itself with mode 0600.
pub fn open_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    OpenOptions::new()
        .mode(0o600)
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)
}

/// Waits for an exclusive lock, which lasts until the returned file is dropped.
pub fn lock_file(path: &Path) -> io::Result<File> {
    let file = open_private(path)?;
    file.lock()?;
    Ok(file)
}

/// Opens the file whose lock shows that a SQLite database is in use.
fn use_marker(database: &Path) -> io::Result<File> {
    open_private(&database.with_added_extension("in-use"))
}

/// Shows that a server has this SQLite database open, until the returned file is dropped.
pub fn mark_in_use(database: &Path) -> io::Result<File> {
    let file = use_marker(database)?;
    file.lock_shared()?;
    Ok(file)
}

/// Keeps servers off a SQLite database until the returned file is dropped. Returns `None` if a
/// server is using the database.
pub fn exclude_servers(database: &Path) -> io::Result<Option<File>> {
    let file = use_marker(database)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(error) => Err(error.into()),
        Ok(()) => Ok(Some(file)),
    }
}

/// Returns the secret key that is stored in `folder`. If there is none yet, it stores `fresh`.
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
