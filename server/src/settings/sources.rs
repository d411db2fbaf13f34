//! Where settings come from: a flag, else an environment variable, else a key in a TOML file.

use std::collections::HashMap;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

const CONFIG: &str = "config";

/// One setting. Its flag is `--key`, and its variable `NUNATAK_KEY`.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub key: &'static str,
    /// What the value is, for `--help`. `None` for a switch.
    pub value_name: Option<&'static str>,
    pub help: &'static str,
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("NUNATAK_{}", self.key.replace('-', "_").to_uppercase())
    }

    /// Takes any text. clap would quote a value that it refuses, and some values are secrets.
    fn argument(&self) -> Arg {
        let argument = Arg::new(self.key)
            .long(self.key)
            .env(self.variable())
            .hide_env_values(true)
            .help(self.help);
        match self.value_name {
            Some(name) => argument.value_name(name),
            None => argument
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
        }
    }
}

pub fn arguments(settings: &[Setting]) -> impl Iterator<Item = Arg> {
    let config = Setting {
        key: CONFIG,
        value_name: Some("FILE"),
        help: "A TOML file with any of these settings",
    };
    std::iter::once(config)
        .chain(settings.iter().copied())
        .map(|setting| setting.argument())
}

struct Value {
    text: String,
    /// How the user gave it, for errors.
    origin: String,
}

/// The text of every setting that was given.
pub struct Sources(HashMap<&'static str, Value>);

impl Sources {
    pub fn gather(settings: &[Setting], matches: &ArgMatches) -> Result<Self, String> {
        let given = |key: &str| {
            matches
                .get_one::<String>(key)
                .map(|text| text.trim())
                .filter(|text| !text.is_empty())
        };
        let mut values = match given(CONFIG) {
            Some(path) => read_file(settings, Path::new(path))?,
            None => HashMap::new(),
        };
        for setting in settings {
            let Some(text) = given(setting.key) else {
                continue;
            };
            let origin = match matches.value_source(setting.key) {
                Some(ValueSource::EnvVariable) => setting.variable(),
                _ => format!("--{}", setting.key),
            };
            values.insert(
                setting.key,
                Value {
                    text: text.to_owned(),
                    origin,
                },
            );
        }
        Ok(Self(values))
    }

    /// Parses a setting if it was given. The error says what was expected, and never quotes the value.
    pub fn get<T>(
        &self,
        setting: Setting,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(Value { text, origin }) = self.0.get(setting.key) else {
            return Ok(None);
        };
        parse(text)
            .map(Some)
            .map_err(|problem| format!("bad value for {origin}: {problem}"))
    }
}

fn read_file(settings: &[Setting], path: &Path) -> Result<HashMap<&'static str, Value>, String> {
    let file = path.display();
    let mut values = HashMap::new();
    for (key, value) in nunatak_text::toml_file::read(path)? {
        let Some(setting) = settings
            .iter()
            .find(|setting| setting.key == key.replace('_', "-"))
        else {
            let known: Vec<String> = settings
                .iter()
                .map(|setting| setting.key.replace('-', "_"))
                .collect();
            return Err(format!(
                "unknown key '{key}' in {file}; the keys are {}",
                known.join(", ")
            ));
        };
        let text = match value {
            toml::Value::String(text) => text.trim().to_owned(),
            // Lists, numbers and switches are read as they would be from a variable.
            other => serde_json::to_string(&other)
                .map_err(|error| format!("bad value for '{key}' in {file}: {error}"))?,
        };
        if values
            .insert(
                setting.key,
                Value {
                    text,
                    origin: format!("'{key}' in {file}"),
                },
            )
            .is_some()
        {
            return Err(format!(
                "key '{key}' is in {file} twice, with hyphens and with underscores"
            ));
        }
    }
    values.retain(|_, value| !value.text.is_empty());
    Ok(values)
}
