//! Collects the text of each setting from the flags, the environment and the TOML file, and
//! remembers where each came from.

use std::collections::HashMap;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::table::{self, Setting};

/// The option that names the TOML file. It is the only option that cannot be set in that file.
const CONFIG: Setting = Setting {
    key: "config",
    value_name: Some("FILE"),
    help: "A TOML file with any of these settings",
};

/// The text of one setting, before it is parsed.
#[derive(Clone)]
struct Given {
    text: String,
    /// The flag, the variable or the key in the file that gave the text. Errors name this.
    origin: String,
}

/// The settings that were given as flags or as environment variables, as text.
///
/// This implements clap's traits by hand. With the derive, clap would parse the values, and its
/// errors quote a value and do not say whether it came from a flag or from a variable.
pub struct SettingsArgs {
    config_file: Option<String>,
    /// The settings that were given, by their keys.
    values: HashMap<&'static str, Given>,
}

impl Args for SettingsArgs {
    fn augment_args(command: Command) -> Command {
        command
            .arg(argument(&CONFIG))
            .args(table::ALL.iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingsArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut args = Self {
            config_file: None,
            values: HashMap::new(),
        };
        args.update_from_arg_matches(matches)?;
        Ok(args)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        if let Some(file) = given_in(matches, &CONFIG) {
            self.config_file = Some(file.text);
        }
        for setting in table::ALL {
            if let Some(given) = given_in(matches, setting) {
                self.values.insert(setting.key, given);
            }
        }
        Ok(())
    }
}

/// Declares a setting's flag and variable. The argument accepts any text.
fn argument(setting: &Setting) -> Arg {
    let argument = Arg::new(setting.key)
        .long(setting.key)
        .env(setting.variable())
        .hide_env_values(true)
        .help(setting.help);
    match setting.value_name {
        Some(name) => argument.value_name(name),
        // A switch can be written as `--key=false`, to override the environment or the file.
        None => argument
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

/// Reads a setting's flag or variable. Empty text counts as not given.
fn given_in(matches: &ArgMatches, setting: &Setting) -> Option<Given> {
    let text = matches.get_one::<String>(setting.key)?.trim();
    if text.is_empty() {
        return None;
    }
    let origin = match matches.value_source(setting.key) {
        Some(ValueSource::EnvVariable) => setting.variable(),
        _ => format!("--{}", setting.key),
    };
    Some(Given {
        text: text.to_owned(),
        origin,
    })
}

/// The text of every setting that was given anywhere, by its key.
pub struct Sources(HashMap<&'static str, Given>);

impl Sources {
    /// Reads the TOML file, if there is one, and lets the flags and variables override it.
    pub fn gather(args: &SettingsArgs) -> Result<Self, String> {
        let mut values = match &args.config_file {
            Some(path) => read_file(Path::new(path))?,
            None => HashMap::new(),
        };
        values.extend(args.values.clone());
        for (setting, from_file) in table::FROM_FILES {
            let Some(file) = values.get(from_file.key) else {
                continue;
            };
            // Which of the two is meant cannot be told, and a wrong guess would use a wrong key.
            if let Some(direct) = values.get(setting.key) {
                return Err(format!(
                    "give {} or {}, not both",
                    direct.origin, file.origin
                ));
            }
            values.insert(setting.key, content_of(file)?);
        }
        Ok(Self(values))
    }

    /// Parses a setting if it was given. The error of `parse` must say what was expected without
    /// quoting the text. This adds where the text came from.
    pub fn get<T>(
        &self,
        setting: Setting,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(Given { text, origin }) = self.0.get(setting.key) else {
            return Ok(None);
        };
        match parse(text) {
            Ok(value) => Ok(Some(value)),
            Err(problem) => Err(format!("bad value for {origin}: {problem}")),
        }
    }
}

/// Reads a setting from the file that another one names.
fn content_of(Given { text, origin }: &Given) -> Result<Given, String> {
    let content = nunatak_text::file::read_secret(Path::new(text));
    Ok(Given {
        text: content.map_err(|problem| format!("{origin}: {problem}"))?,
        origin: format!("the file in {origin}"),
    })
}

/// Reads the settings in a TOML file. A key may be written with hyphens or with underscores.
fn read_file(path: &Path) -> Result<HashMap<&'static str, Given>, String> {
    let file = path.display();
    let mut values = HashMap::new();
    for (key, value) in nunatak_text::toml_file::read(path)? {
        let with_hyphens = key.replace('_', "-");
        let Some(setting) = table::ALL.iter().find(|known| known.key == with_hyphens) else {
            return Err(format!(
                "unknown key '{key}' in {file}; the keys are {}",
                keys_with_underscores().join(", ")
            ));
        };
        let origin = format!("'{key}' in {file}");
        let text = match value {
            toml::Value::String(text) => text.trim().to_owned(),
            // Lists, numbers and booleans become JSON text, which the parsers also accept from a
            // variable.
            other => serde_json::to_string(&other)
                .map_err(|error| format!("bad value for {origin}: {error}"))?,
        };
        let earlier = values.insert(setting.key, Given { text, origin });
        if earlier.is_some() {
            return Err(format!(
                "key '{key}' is in {file} twice, with hyphens and with underscores"
            ));
        }
    }
    values.retain(|_, given| !given.text.is_empty());
    Ok(values)
}

fn keys_with_underscores() -> Vec<String> {
    let keys = table::ALL.iter().map(|setting| setting.key);
    keys.map(|key| key.replace('-', "_")).collect()
}
