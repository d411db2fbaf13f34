//! A small S3 in memory, which holds, drops or throttles the requests that a test chooses.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::{Client, Value, catalog, grant, json};

const SLOW_DOWN: &str = "<Error><Code>SlowDown</Code></Error>";

/// What happens to a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It waits until the fault is lifted.
    Hold,
    /// Its connection is closed.
    Drop,
    /// It gets this status and S3's code for throttling, and has no effect.
    Throttle(u16),
    /// It takes effect, and is then answered as if it had been throttled.
    ThrottleAfterwards,
    /// A bulk delete deletes this many of its keys, and reports the others as throttled.
    DeleteOnly(usize),
}

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// How many requests are being held now.
    pub held: usize,
    /// How many requests have met the fault since it was injected.
    pub hits: usize,
    fault: Option<(Fault, String)>,
}

#[derive(Clone)]
pub struct FakeS3 {
    url: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl FakeS3 {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let s3 = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            shared: Arc::default(),
        };
        let acceptor = s3.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let s3 = acceptor.clone();
                std::thread::spawn(move || s3.serve(&stream));
            }
        });
        s3
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    /// Applies a fault to every request whose first line contains `marker`.
    pub fn inject(&self, fault: Fault, marker: &str) {
        let mut state = self.state();
        state.fault = Some((fault, marker.into()));
        state.hits = 0;
        self.shared.1.notify_all();
    }

    pub fn heal(&self) {
        self.state().fault = None;
        self.shared.1.notify_all();
    }

    /// The settings of a storage on this store, whose only bucket is `bucket`.
    pub fn settings(&self) -> Value {
        json!({
            "storageType": "S3", "endpoint": self.url, "stsEndpoint": self.url, "region": "us-east-1",
            "pathStyleAccess": true, "stsUnavailable": true,
            "credentials": {"accessKeyId": "id", "secretAccessKey": "secret"},
        })
    }

    /// Creates a catalog in the folder of its own name, with the namespace `ns`.
    pub fn create_catalog(&self, root: &Client, name: &str) -> Client {
        let mut body = catalog(
            name,
            &format!("s3://bucket/{name}"),
            json!({"nunatak.drop-hold": "0"}),
        );
        body["catalog"]["storageConfigInfo"] = self.settings();
        root.post("m/catalogs", body).expect(201);
        let grants = format!("m/catalogs/{name}/catalog-roles/catalog_admin/grants");
        root.put(&grants, grant("", "CATALOG_MANAGE_CONTENT"))
            .expect(201);
        let client = root.at(name);
        client.create_namespace(&["ns"]);
        client
    }

    /// Answers one request. Returns `None` if the connection ends without an answer.
    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let line = head.first()?;
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;

        let fault_in = |state: &State| {
            let (fault, marker) = state.fault.as_ref()?;
            line.contains(marker).then_some(*fault)
        };
        let mut state = self.state();
        state.hits += usize::from(fault_in(&state).is_some());
        state.held += 1;
        let is_held = |state: &mut State| fault_in(state) == Some(Fault::Hold);
        let mut state = self.shared.1.wait_while(state, is_held).unwrap();
        state.held -= 1;
        let fault = fault_in(&state);
        let is_exclusive = header("if-none-match: ").is_some();
        let (status, reply) = match fault {
            Some(Fault::Drop) => return None,
            Some(Fault::Throttle(status)) => (status, SLOW_DOWN.into()),
            Some(Fault::ThrottleAfterwards) => {
                state.apply(line, body, is_exclusive, usize::MAX);
                (503, SLOW_DOWN.into())
            }
            Some(Fault::DeleteOnly(count)) => state.apply(line, body, is_exclusive, count),
            Some(Fault::Hold) | None => state.apply(line, body, is_exclusive, usize::MAX),
        };
        drop(state);
        let head = format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nETag: \"1\"\r\nConnection: close\r\n\
             Last-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\n\r\n",
            reply.len()
        );
        let reply = if line.starts_with("HEAD") {
            &[][..]
        } else {
            &reply
        };
        stream.write_all(&[head.as_bytes(), reply].concat()).ok()
    }
}

impl State {
    fn apply(
        &mut self,
        line: &str,
        body: Vec<u8>,
        is_exclusive: bool,
        most_deletes: usize,
    ) -> (u16, Vec<u8>) {
        let (method, rest) = line.split_once(' ').unwrap();
        let target = rest.split(' ').next().unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let key = path.trim_start_matches("/bucket").trim_start_matches('/');
        match method {
            "PUT" if is_exclusive && self.objects.contains_key(key) => (412, Vec::new()),
            "PUT" => {
                self.objects.insert(key.into(), body);
                (200, Vec::new())
            }
            "POST" => (
                200,
                self.delete(&String::from_utf8(body).unwrap(), most_deletes)
                    .into(),
            ),
            _ if key.is_empty() => (200, self.list(query).into()),
            _ => self
                .objects
                .get(key)
                .map_or((404, Vec::new()), |content| (200, content.clone())),
        }
    }

    fn delete(&mut self, request: &str, most: usize) -> String {
        let mut reply = String::new();
        for (index, rest) in request.split("<Key>").skip(1).enumerate() {
            let key = rest.split('<').next().unwrap();
            reply += &if index < most {
                self.objects.remove(key);
                format!("<Deleted><Key>{key}</Key></Deleted>")
            } else {
                format!(
                    "<Error><Key>{key}</Key><Code>SlowDown</Code><Message>Later</Message></Error>"
                )
            };
        }
        format!("<DeleteResult>{reply}</DeleteResult>")
    }

    fn list(&self, query: &str) -> String {
        let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let prefix = query.get("prefix").map_or("", |prefix| prefix);
        let mut entries = Vec::new();
        for (key, content) in &self.objects {
            let Some(rest) = key.strip_prefix(prefix) else {
                continue;
            };
            entries.push(match rest.split_once('/') {
                Some((folder, _)) if query.contains_key("delimiter") => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                _ => format!(
                    "<Contents><Key>{key}</Key><Size>{}</Size>\
                     <LastModified>2020-01-01T00:00:00Z</LastModified></Contents>",
                    content.len()
                ),
            });
        }
        // The parser wants the entries of each kind together.
        entries.sort();
        entries.dedup();
        format!("<ListBucketResult>{}</ListBucketResult>", entries.concat())
    }
}
