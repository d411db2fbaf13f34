//! Renders the MiniJinja templates, which are compiled into the binary, and defines the filters
//! that they can call. Every value is escaped as it is written.

use std::sync::LazyLock;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value, context, escape_formatter};
use nunatak_catalog::{ErrorKind, Namespace, Result, url_segment};

use super::assets;
use nunatak_text::{display, dotted};

/// Pairs each template's file name with its text.
macro_rules! templates {
    ($($name:ident)+) => {
        [$((
            concat!(stringify!($name), ".html"),
            include_str!(concat!("templates/", stringify!($name), ".html")),
        )),+]
    };
}

const TEMPLATES: &[(&str, &str)] = &templates! {
    layout parts error sign_in catalogs catalog_settings new_catalog checks contents search
    namespace_settings table schema snapshots connect view generic health job jobs access
    catalog_role principals principal secret roles role dropped audit webhooks
};

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_loader(|wanted| {
        let template = TEMPLATES.iter().find(|(name, _)| *name == wanted);
        Ok(template.map(|(_, text)| text.to_string()))
    });
    // Metadata that other programs wrote may lack any field, so looking into a missing value is
    // not an error.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    // Text is made printable before it is escaped, and a null is written as nothing.
    environment.set_formatter(|output, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => {
            escape_formatter(output, state, &Value::from(&*display::printable(text)))
        }
        _ if value.is_none() => Ok(()),
        _ => escape_formatter(output, state, value),
    });
    environment.add_filter("number", |number: Option<u64>| {
        number.map_or("–".into(), display::count)
    });
    environment.add_filter("size", |bytes: Option<u64>| {
        bytes.map_or("–".into(), display::size)
    });
    environment.add_filter("time", |millis: Option<i64>| {
        millis.map_or("–".into(), display::time)
    });
    environment.add_filter("segment", |text: &str| url_segment(text));
    environment.add_filter("levels", |levels: Vec<String>| {
        url_segment(&levels.join(&Namespace::SEPARATOR.to_string()))
    });
    environment.add_filter("dotted", |parts: Vec<String>| {
        dotted::join(parts.iter().map(String::as_str))
    });
    // This filter is for a form field whose value has to come back exactly as it is.
    // `Form::decoded` reverses it.
    environment.add_filter("encoded", |value: Serde<serde_json::Value>| {
        url_segment(&value.to_string())
    });
    environment.add_global("asset_version", assets::version());
    environment.add_global("version", env!("CARGO_PKG_VERSION"));
    environment
});

/// Renders a template with the values that all pages share, in `frame`, and the page's own.
pub fn render(
    name: &str,
    frame: &serde_json::Value,
    content: &serde_json::Value,
) -> Result<String> {
    let values = context! { ..Serde(content), ..Serde(frame) };
    let rendered = ENVIRONMENT
        .get_template(name)
        .and_then(|template| template.render(values));
    rendered.map_err(|error| {
        ErrorKind::Internal.because(format!("Cannot show the page: {error}"), &error)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_template_compiles_and_none_switches_escaping_off() {
        for (name, text) in super::TEMPLATES {
            super::ENVIRONMENT.get_template(name).unwrap();
            assert!(
                !text.contains("safe") && !text.contains("autoescape"),
                "{name}"
            );
        }
    }
}
