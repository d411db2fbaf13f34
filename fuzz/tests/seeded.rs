//! Checks each property on its seed files, and on random changes to them. The changes are the same
//! in every run. `NUNATAK_TEST_CASES` sets how many are tried for each seed.

use fastrand::Rng;
use serde_json::{Value, json};

/// Text that has a special meaning in a path, a URL or JSON, or that is otherwise easy to
/// mishandle.
const AWKWARD_TEXT: [&str; 30] = [
    "",
    " ",
    "/",
    "//",
    ".",
    "..",
    "/../",
    "%",
    "%2F",
    "%2e%2e",
    "+",
    "?",
    "#",
    "&",
    "=",
    ":",
    "@",
    "*",
    "\\",
    "\"",
    "\0",
    "\n",
    "\u{1f}",
    "\u{2028}",
    "é",
    "ß",
    "𝔫",
    "[",
    ")",
    "99999999999999999999",
];

/// Replaces up to three bytes with a random byte, repetitions of themselves, or awkward text.
fn change_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..4));
    let inserted = match random.u8(..4) {
        0 => vec![random.u8(..)],
        1 => bytes[start..end].repeat(random.choice([2, 300]).unwrap()),
        _ => random.choice(AWKWARD_TEXT).unwrap().into(),
    };
    bytes.splice(start..end, inserted);
}

/// Changes one value at a random depth. The JSON stays valid, so that the change reaches the code
/// behind the JSON parser.
fn change_json(value: &mut Value, random: &mut Rng) {
    let goes_deeper = random.u8(..8) > 0;
    match value {
        Value::Array(items) if !items.is_empty() => match random.usize(..items.len()) {
            index if goes_deeper => change_json(&mut items[index], random),
            index if random.bool() => {
                items.remove(index);
            }
            index => items.insert(random.usize(..=items.len()), items[index].clone()),
        },
        Value::Object(members) if !members.is_empty() => {
            let key = members
                .keys()
                .nth(random.usize(..members.len()))
                .unwrap()
                .clone();
            if goes_deeper {
                change_json(&mut members[&key], random);
            } else if random.bool() {
                members.remove(&key);
            } else {
                members.insert(format!("{key}-later"), members[&key].clone());
            }
        }
        Value::String(text) if goes_deeper => {
            let mut bytes = text.clone().into_bytes();
            change_bytes(&mut bytes, random);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        Value::Number(_) if goes_deeper => {
            *value = random
                .choice([
                    -1,
                    0,
                    1,
                    2,
                    3,
                    1000,
                    i32::MIN.into(),
                    i32::MAX.into(),
                    i64::MIN,
                    i64::MAX,
                ])
                .into();
        }
        _ => {
            *value = random
                .choice([
                    json!(null),
                    json!(true),
                    json!(0.1),
                    json!("x"),
                    json!([]),
                    json!({}),
                ])
                .unwrap()
        }
    }
}

/// Runs a property on changed copies of the files in `seeds/<name>`. It also fails if nearly all of
/// them are refused, since the property would then hardly be tested.
fn check_property(name: &str, property: fn(&[u8]) -> Option<()>) {
    let cases: u64 =
        std::env::var("NUNATAK_TEST_CASES").map_or(1500, |cases| cases.parse().unwrap());
    let mut accepted = 0;
    for file in std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
        let file = file.unwrap().path();
        let mut input = Vec::new();
        let seed = std::fs::read(&file).unwrap();
        assert!(property(&seed).is_some(), "{} is refused", file.display());
        for case in 0..cases {
            let mut random = Rng::with_seed(case);
            input.clone_from(&seed);
            for _ in 0..random.u8(1..4) {
                match serde_json::from_slice::<Value>(&input) {
                    Ok(mut json) => {
                        change_json(&mut json, &mut random);
                        input = json.to_string().into_bytes();
                    }
                    Err(_) => change_bytes(&mut input, &mut random),
                }
            }
            let outcome = std::panic::catch_unwind(|| property(&input));
            let outcome = outcome
                .unwrap_or_else(|_| panic!("case {case}: {}", String::from_utf8_lossy(&input)));
            accepted += u64::from(outcome.is_some());
        }
    }
    assert!(
        accepted > cases / 50,
        "only {accepted} inputs got as far as the property"
    );
}

/// Makes one test for each of the named properties.
macro_rules! properties {
    ($($name:ident),+) => {
        $(#[test]
        fn $name() {
            check_property(stringify!($name), nunatak_fuzz::$name);
        })+
    };
}

properties!(
    table,
    commit,
    scan,
    view,
    name,
    page_token,
    location,
    sign_request,
    allowed_hosts,
    thrift
);
