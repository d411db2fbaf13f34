//! Writes a policy in Trino's SQL, so that Trino shows the same rows and values as a cleaned table.

use nunatak_api_spec::management::MaskAction;
use nunatak_manifests::{Operator, Policy, Predicate, Test};
use nunatak_metadata::schema::{Field, NestedType, Primitive, Type};
use nunatak_text::dotted::quoted;
use serde_json::Value;

/// What hides a column that the policy knows nothing of, and all rows.
pub(super) const NULL: &str = "NULL";
pub(super) const NO_ROWS: &str = "FALSE";

const SALT: &str = "nunatak_salt";
/// A user can read the text of its masks, so no salt that is written there would be secret. Trino
/// draws this one while the query runs, and the aggregate keeps it from doing so for each row.
const NEW_SALT: &str = "(SELECT max(CAST(uuid() AS varbinary)) FROM (VALUES 1, 2))";

fn identifier(name: &str) -> String {
    quoted(name, "\"")
}

fn text(text: &str) -> String {
    quoted(text, "'")
}

/// Returns the path to a field that is in no list or map.
fn path_to(id: i32, fields: &[Field]) -> Option<String> {
    fields.iter().find_map(|field| {
        let name = identifier(&field.name);
        if field.id == id {
            return Some(name);
        }
        let Type::Nested(nested) = &field.field_type else {
            return None;
        };
        let NestedType::Struct(members) = &**nested else {
            return None;
        };
        Some(format!("{name}.{}", path_to(id, &members.fields)?))
    })
}

/// Writes a value that is given in the JSON form of its type.
fn literal(value: &Value, ty: &Primitive) -> String {
    use Primitive as P;
    let plain = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let moment = || text(&plain.replacen('T', " ", 1).replace("+00:00", " UTC"));
    match ty {
        P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs => {
            format!("TIMESTAMP {}", moment())
        }
        P::Binary | P::Fixed(_) => format!("X{}", text(&plain)),
        _ => {
            let keyword = match ty {
                P::Boolean => "BOOLEAN",
                P::Int => "INTEGER",
                P::Long => "BIGINT",
                P::Float => "REAL",
                P::Double => "DOUBLE",
                P::Decimal { .. } => "DECIMAL",
                P::Date => "DATE",
                P::Time => "TIME",
                P::Uuid => "UUID",
                _ => "VARCHAR",
            };
            format!("{keyword} {}", text(&plain))
        }
    }
}

/// A test is never null, because a null would stay one under `NOT`, where Iceberg's is true.
fn test(test: &Test, fields: &[Field]) -> Option<String> {
    let column = path_to(test.field_id, fields)?;
    let values: Vec<_> = test
        .values()
        .iter()
        .map(|value| literal(value, &test.ty))
        .collect();
    let values = values.join(", ");
    let comparison = match test.operator {
        Operator::IsNull => return Some(format!("({column} IS NULL)")),
        Operator::In if values.is_empty() => return Some(NO_ROWS.into()),
        Operator::IsNan => format!("is_nan({column})"),
        Operator::Below => format!("{column} < {values}"),
        Operator::AtMost => format!("{column} <= {values}"),
        Operator::Above => format!("{column} > {values}"),
        Operator::AtLeast => format!("{column} >= {values}"),
        Operator::In => format!("{column} IN ({values})"),
        Operator::StartsWith => format!("starts_with({column}, {values})"),
    };
    Some(format!("({column} IS NOT NULL AND {comparison})"))
}

/// Returns `None` if the filter has a column that `fields` lack.
pub(super) fn row_filter(filter: &Predicate, fields: &[Field]) -> Option<String> {
    let joined = |[left, right]: &[Predicate; 2], word| {
        Some(format!(
            "({} {word} {})",
            row_filter(left, fields)?,
            row_filter(right, fields)?
        ))
    };
    match filter {
        Predicate::Constant(value) => Some(value.to_string()),
        Predicate::Not(child) => Some(format!("(NOT {})", row_filter(child, fields)?)),
        Predicate::And(sides) => joined(sides, "AND"),
        Predicate::Or(sides) => joined(sides, "OR"),
        Predicate::Test(each) => test(each, fields),
    }
}

fn fixed_value(ty: &Type) -> String {
    use Primitive as P;
    let primitive = match ty {
        Type::Primitive(primitive) => primitive,
        Type::Nested(nested) => {
            return match &**nested {
                NestedType::List(_) => "ARRAY[]".into(),
                NestedType::Map(_) => "MAP()".into(),
                NestedType::Struct(members) => {
                    let values = members
                        .fields
                        .iter()
                        .map(|field| fixed_value(&field.field_type));
                    format!("ROW({})", Vec::from_iter(values).join(", "))
                }
            };
        }
    };
    let value = match primitive {
        P::Decimal { precision, scale } => {
            return format!("CAST(0 AS decimal({precision}, {scale}))");
        }
        P::Variant => return "JSON '{}'".into(),
        P::Boolean => "false".into(),
        P::Int | P::Long | P::Float | P::Double => "0".into(),
        P::Date => "1970-01-01".into(),
        P::Time => "00:00:00".into(),
        P::Timestamp | P::TimestampNs => "1970-01-01T00:00:00".into(),
        P::Timestamptz | P::TimestamptzNs => "1970-01-01T00:00:00+00:00".into(),
        P::String => "XXXXXXXX".into(),
        P::Uuid => uuid::Uuid::nil().to_string(),
        P::Fixed(length) => "00".repeat(*length as usize),
        P::Binary => String::new(),
        _ => return NULL.into(),
    };
    literal(&Value::String(value), primitive)
}

fn redacted(value: &str) -> String {
    let without_letters = format!("regexp_replace({value}, '[^-0-9(),.@]', 'x')");
    format!("regexp_replace({without_letters}, '[0-9]', 'n')")
}

/// Iceberg hashes and reads numbers in little-endian order, and Trino has only the other.
fn hashed(value: &str, ty: &Type, salt: &str) -> String {
    let digest = |bytes: &str| format!("sha256(concat({salt}, {bytes}))");
    let number = |bits: u32| {
        let digest = digest(&format!("reverse(to_big_endian_{bits}({value}))"));
        format!(
            "from_big_endian_{bits}(reverse(substr({digest}, 1, {})))",
            bits / 8
        )
    };
    match ty.as_primitive() {
        Some(Primitive::Int) => number(32),
        Some(Primitive::Long) => number(64),
        Some(Primitive::String) => {
            format!("lower(to_hex({}))", digest(&format!("to_utf8({value})")))
        }
        _ => digest(value),
    }
}

/// Returns what takes the place of a top-level column, or `None` if nothing in it is masked.
pub(super) fn column_mask(policy: &Policy, field: &Field) -> Option<String> {
    let mask = masked(
        policy,
        &identifier(&field.name),
        field.id,
        &field.field_type,
    )?;
    if !mask.contains(&format!("concat({SALT},")) {
        return Some(mask);
    }
    // A lambda cannot hold a subquery, so the salt is passed in from outside all of them.
    Some(format!("transform(ARRAY[{NEW_SALT}], {SALT} -> {mask})[1]"))
}

fn masked(policy: &Policy, value: &str, id: i32, ty: &Type) -> Option<String> {
    if let Some(action) = policy.masks().get(&id) {
        return Some(apply(*action, value, ty));
    }
    let Type::Nested(nested) = ty else {
        return None;
    };
    let item = format!("item_{id}");
    match &**nested {
        NestedType::List(list) => {
            let element = masked(policy, &item, list.element_id, &list.element)?;
            Some(format!("transform({value}, {item} -> {element})"))
        }
        NestedType::Map(map) => {
            let entry = masked(policy, &item, map.value_id, &map.value)?;
            Some(format!(
                "transform_values({value}, (key_{id}, {item}) -> {entry})"
            ))
        }
        NestedType::Struct(members) => {
            let mut has_mask = false;
            let mut values = Vec::new();
            for field in &members.fields {
                let member = format!("{value}.{}", identifier(&field.name));
                let mask = masked(policy, &member, field.id, &field.field_type);
                has_mask |= mask.is_some();
                values.push(mask.unwrap_or(member));
            }
            has_mask.then(|| format!("IF({value} IS NOT NULL, ROW({}))", values.join(", ")))
        }
    }
}

fn apply(action: MaskAction, value: &str, ty: &Type) -> String {
    let truncated = |unit: &str| match ty.as_primitive() {
        Some(Primitive::Timestamptz | Primitive::TimestamptzNs) => {
            format!("date_trunc('{unit}', at_timezone({value}, 'UTC'))")
        }
        _ => format!("date_trunc('{unit}', {value})"),
    };
    match action {
        MaskAction::MaskToFixedValue => fixed_value(ty),
        MaskAction::MaskAlphanum => redacted(value),
        MaskAction::ShowFirst4 => {
            let rest = redacted(&format!("substr({value}, 5)"));
            format!("concat(substr({value}, 1, 4), {rest})")
        }
        MaskAction::ShowLast4 => {
            let hidden = format!("greatest(length({value}) - 4, 0)");
            let start = redacted(&format!("substr({value}, 1, {hidden})"));
            format!("concat({start}, substr({value}, {hidden} + 1))")
        }
        MaskAction::TruncateToYear => truncated("year"),
        MaskAction::TruncateToMonth => truncated("month"),
        MaskAction::Sha256Global => hashed(value, ty, "X''"),
        MaskAction::Sha256QueryLocal => hashed(value, ty, SALT),
        _ => NULL.into(),
    }
}
