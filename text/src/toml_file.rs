//! Reads the TOML files that people write, which may hold secrets.

use std::path::Path;

/// Reads and parses a file. An error names the file and the line, but does not show the line.
pub fn read(path: &Path) -> Result<toml::Table, String> {
    let file = path.display();
    let text = crate::file::read(path)?;
    text.parse().map_err(|error: toml::de::Error| {
        // The error's `Display` would show the line, which may hold a secret. `message` does not.
        let before_error = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let line = before_error.matches('\n').count() + 1;
        format!("{file}, line {line}: not valid TOML: {}", error.message())
    })
}
