//! Where a browser finds the console, and the cookies that it keeps for it.

use axum::http::HeaderValue;
use axum::http::header::{COOKIE, HOST};
use axum::http::request::Parts;

use crate::http::{CONSOLE_PATH, Services};

pub const KEY_COOKIE: &str = "nunatak-console";

#[derive(Clone)]
pub struct Site {
    /// The server's address, with any path that a proxy adds.
    pub server: String,
    /// The path of the console's first page.
    pub root: String,
    cookies: Vec<HeaderValue>,
}

impl Site {
    pub fn of(services: &Services, parts: &Parts) -> Self {
        let host = parts
            .headers
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default();
        let own = || {
            format!(
                "{}://{host}",
                if services.has_tls { "https" } else { "http" }
            )
        };
        let proxy_path = services
            .public_url
            .as_deref()
            .and_then(|url| url.get(url.match_indices('/').nth(2)?.0..));
        Self {
            server: services.public_url.clone().unwrap_or_else(own),
            root: format!("{}{CONSOLE_PATH}", proxy_path.unwrap_or_default()),
            cookies: parts.headers.get_all(COOKIE).iter().cloned().collect(),
        }
    }

    fn is_secure(&self) -> bool {
        self.server.starts_with("https:")
    }

    /// Browsers take a cookie with this prefix from no other host, not even from a sibling.
    fn full_name(&self, name: &str) -> String {
        if self.is_secure() {
            format!("__Host-{name}")
        } else {
            name.to_owned()
        }
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let name = self.full_name(name);
        let lists = self.cookies.iter().filter_map(|list| list.to_str().ok());
        lists
            .flat_map(|list| list.split(';'))
            .find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='))
    }

    /// A `Set-Cookie` value. `None` removes the cookie.
    pub fn set_cookie(&self, name: &str, value: Option<&str>) -> String {
        let scope = if self.is_secure() {
            "/; Secure"
        } else {
            &self.root
        };
        let ending = if value.is_none() { "; Max-Age=0" } else { "" };
        format!(
            "{}={}; HttpOnly; SameSite=Lax; Path={scope}{ending}",
            self.full_name(name),
            value.unwrap_or_default()
        )
    }
}
