//! Describes an Iceberg schema in Hive's terms. Metastores show those columns to people, and to
//! engines that do not read Iceberg's metadata.

use nunatak_catalog::{Result, Swap};
use nunatak_metadata::schema::{Field, NestedType, Primitive, Type};

const MAX_COMMENT_CHARACTERS: usize = 255;

/// The columns to record, or `None` if the swap leaves them as they are.
pub(crate) fn changed<'a>(swap: &Swap<'a>) -> Result<Option<&'a [Field]>> {
    let fields = &swap.document.current_schema()?.fields;
    let earlier = swap
        .previous
        .map(|previous| previous.current_schema())
        .transpose()?;
    if earlier.is_some_and(|earlier| earlier.fields == *fields) {
        return Ok(None);
    }
    Ok(Some(fields))
}

/// A column's comment, on one line and cut to the length that metastores take.
pub(crate) fn comment(field: &Field) -> Option<String> {
    let on_one_line = |c: char| if c.is_control() { ' ' } else { c };
    let characters = field.doc.as_ref()?.chars().take(MAX_COMMENT_CHARACTERS);
    Some(characters.map(on_one_line).collect())
}

/// The nearest type that every version of Hive knows.
pub(crate) fn hive_type(iceberg: &Type) -> String {
    use Primitive as P;
    match iceberg {
        Type::Primitive(primitive) => match primitive {
            P::Boolean | P::Int | P::Float | P::Double | P::Date => primitive.to_string(),
            P::Long => "bigint".into(),
            P::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs => "timestamp".into(),
            P::Fixed(_) | P::Binary | P::Geometry { .. } | P::Geography { .. } => "binary".into(),
            P::String | P::Time | P::Uuid | P::Variant | P::Unknown | P::Unrecognized(_) => {
                "string".into()
            }
        },
        Type::Nested(nested) => match nested.as_ref() {
            NestedType::List(list) => format!("array<{}>", hive_type(&list.element)),
            NestedType::Map(map) => {
                format!("map<{},{}>", hive_type(&map.key), hive_type(&map.value))
            }
            NestedType::Struct(members) => {
                // Hive's notation for types has no way to quote a name.
                let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "_");
                let member = |field: &Field| {
                    format!("{}:{}", plain(&field.name), hive_type(&field.field_type))
                };
                let members: Vec<_> = members.fields.iter().map(member).collect();
                format!("struct<{}>", members.join(","))
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn nested_types_are_spelled_as_in_hive() {
        let list = json!({
            "type": "list", "element-id": 4, "element": "decimal(9, 2)", "element-required": true,
        });
        let map = json!({
            "type": "map", "key-id": 2, "key": "uuid",
            "value-id": 3, "value": list, "value-required": true,
        });
        let fields = json!([
            {"id": 1, "name": "a:b", "required": true, "type": map},
            {"id": 5, "name": "n", "required": false, "type": "long"},
        ]);
        let parsed = serde_json::from_value(json!({"type": "struct", "fields": fields})).unwrap();
        assert_eq!(
            super::hive_type(&parsed),
            "struct<a_b:map<string,array<decimal(9,2)>>,n:bigint>"
        );
    }
}
