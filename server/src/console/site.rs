//! The console's address as a browser sees it, and the cookies that the browser keeps for it.

use axum::http::HeaderValue;
use axum::http::header::{COOKIE, HOST};
use axum::http::request::Parts;

use crate::http::{CONSOLE_PATH, Services};

/// The cookie that holds the browser's key, by which its session is found.
pub const KEY_COOKIE: &str = "nunatak-console";

/// The console's address and cookies for one request. Behind a proxy, the address comes from the
/// server's public URL and not from the request.
#[derive(Clone)]
pub struct Site {
    /// The server's address, with any path that a proxy adds.
    pub server: String,
    /// The path of the console's home page, with which all its links begin.
    pub root: String,
    cookies: Vec<HeaderValue>,
}

/// The path of an absolute URL, which starts at the URL's third slash.
fn path_of(url: &str) -> &str {
    match url.match_indices('/').nth(2) {
        Some((start, _)) => &url[start..],
        None => "",
    }
}

impl Site {
    pub fn of(services: &Services, parts: &Parts) -> Self {
        let server = match &services.public_url {
            Some(url) => url.clone(),
            None => {
                let scheme = if services.has_tls { "https" } else { "http" };
                let host = parts
                    .headers
                    .get(HOST)
                    .and_then(|host| host.to_str().ok())
                    .unwrap_or_default();
                format!("{scheme}://{host}")
            }
        };
        let proxy_path = services.public_url.as_deref().map_or("", path_of);
        Self {
            server,
            root: format!("{proxy_path}{CONSOLE_PATH}"),
            cookies: parts.headers.get_all(COOKIE).iter().cloned().collect(),
        }
    }

    fn is_secure(&self) -> bool {
        self.server.starts_with("https:")
    }

    /// Over HTTPS, a cookie's name gets the prefix `__Host-`. Browsers accept such a cookie from no
    /// other host, not even from a sibling subdomain.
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

    /// Builds a `Set-Cookie` header's value. A `value` of `None` removes the cookie.
    pub fn set_cookie(&self, name: &str, value: Option<&str>) -> String {
        // Browsers accept a `__Host-` cookie only with `Path=/` and `Secure`.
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
