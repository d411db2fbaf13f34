//! Tells how much memory JSON will take once it is parsed, from one quick pass over its text.
//!
//! The length of the text says little: the two bytes `0,` become a value of 72 bytes, and a long
//! string only becomes itself. So the pass counts values. It does not check the syntax, since the
//! parser does that, and stops at the first mistake.

use memchr::memchr2;

/// What each item of an array, each member of an object, and each array or object itself takes as
/// a `serde_json::Value`, with the spare room of a collection that grows by doubling. The typed
/// forms of metadata take less.
const ITEM_BYTES: usize = 110;
const MEMBER_BYTES: usize = 150;
const COLLECTION_BYTES: usize = 250;

/// The counts of a JSON document's parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct JsonShape {
    /// The values outside the lists that are read one entry at a time.
    pub values: usize,
    /// What those values take as a tree, apart from their strings.
    pub tree_bytes: usize,
    /// The number of entries in the lists that are read one at a time.
    pub entries: usize,
    /// The length of those lists' text.
    pub entries_length: usize,
    /// What the largest of those entries takes as a tree, with its strings.
    pub largest_entry_bytes: usize,
    /// The length of the longest of those entries.
    pub longest_entry: usize,
}

impl JsonShape {
    /// Measures a document that is parsed whole.
    pub fn of(json: &[u8]) -> Self {
        Self::with_lists(json, &[])
    }

    /// Measures an object whose members named in `lists` are arrays that are never parsed whole, as
    /// a table's snapshots are not.
    pub fn with_lists(json: &[u8], lists: &[&str]) -> Self {
        let mut shape = Self::default();
        let mut depth = 0usize;
        let mut last_string: &[u8] = &[];
        // While the pass is inside one of `lists`: where its current entry starts, and its cost.
        let mut entry: Option<(usize, usize)> = None;
        let mut position = 0;
        while let Some(&byte) = json.get(position) {
            position += 1;
            let (values, bytes) = match byte {
                b'"' => {
                    let end = end_of_string(json, position);
                    last_string = &json[position..end];
                    position = end + 1;
                    continue;
                }
                b'{' | b'[' => {
                    depth += 1;
                    (1, COLLECTION_BYTES + ITEM_BYTES)
                }
                b'}' | b']' => {
                    depth = depth.saturating_sub(1);
                    (0, 0)
                }
                b',' => (1, ITEM_BYTES),
                b':' => (0, MEMBER_BYTES - ITEM_BYTES),
                _ => continue,
            };
            let Some((start, cost)) = &mut entry else {
                shape.values += values;
                shape.tree_bytes += bytes;
                let opens_list = byte == b'[' && depth == 2;
                if opens_list && lists.iter().any(|name| name.as_bytes() == last_string) {
                    entry = Some((position, 0));
                }
                continue;
            };
            *cost += bytes;
            let ends_list = depth < 2;
            if ends_list || (byte == b',' && depth == 2) {
                let length = position - *start;
                shape.entries += 1;
                shape.longest_entry = shape.longest_entry.max(length);
                shape.entries_length += length;
                shape.largest_entry_bytes = shape.largest_entry_bytes.max(*cost + length);
                entry = if ends_list { None } else { Some((position, 0)) };
            }
        }
        shape
    }
}

/// The position of the quote that ends the string whose content begins at `position`, or else the
/// end of the text.
fn end_of_string(json: &[u8], mut position: usize) -> usize {
    while let Some(offset) = json
        .get(position..)
        .and_then(|rest| memchr2(b'"', b'\\', rest))
    {
        position += offset;
        if json[position] == b'"' {
            return position;
        }
        position += 2;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_and_the_content_of_strings_is_not() {
        let values = |json: &str| JsonShape::of(json.as_bytes()).values;
        assert_eq!(values(r#"{"a": [1, 2, 3], "b": {"c": null}}"#), 6);
        assert_eq!(values(r#"{"a": "[1,2,{\",:", "b\\": [0]}"#), 3);
        for broken in ["", "\"", "\"\\", "]]]", "{\"a\":[\""] {
            assert!(values(broken) <= 2, "{broken}");
        }
    }

    #[test]
    fn only_a_named_list_at_the_top_is_measured_by_entry() {
        let json = br#"{"s": [{"a": 1}, {"a": [1, 2, 3]}], "t": {"s": [1, 2]}}"#;
        let shape = JsonShape::with_lists(json, &["s"]);
        assert_eq!(shape.entries, 2);
        assert_eq!(
            shape.entries_length,
            br#"{"a": 1}, {"a": [1, 2, 3]}]"#.len()
        );
        assert_eq!(shape.values, 6);
        let largest = JsonShape::of(br#"{"a": [1, 2, 3]}"#).tree_bytes;
        assert_eq!(shape.largest_entry_bytes, largest + 18);
    }
}
