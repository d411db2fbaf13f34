//! Reads the small text files that people write or mount. No error shows a file's content.

use std::path::Path;

pub fn read(path: &Path) -> Result<String, String> {
    text_of(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Reads a file that holds one secret, without the white space around it. An error does not show
/// the path either, because the secret itself may have been given in its place.
pub fn read_secret(path: &Path) -> Result<String, String> {
    let text = text_of(path).map_err(|error| format!("cannot read the file: {error}"))?;
    match text.trim() {
        "" => Err("the file is empty".into()),
        secret => Ok(secret.to_owned()),
    }
}

fn text_of(path: &Path) -> std::io::Result<String> {
    // Editors on Windows may start a file with a byte order mark.
    let text = std::fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
