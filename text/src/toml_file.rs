//! Reads the TOML files that people write, which may hold secrets.

use std::path::Path;

pub fn read(path: &Path) -> Result<toml::Table, String> {
    let file = path.display();
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {file}: {error}"))?;
    let text = text.trim_start_matches('\u{feff}');
    // The parser's own message shows the line.
    text.parse().map_err(|error: toml::de::Error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        format!(
            "{file}, line {}: not valid TOML: {}",
            before.matches('\n').count() + 1,
            error.message()
        )
    })
}
