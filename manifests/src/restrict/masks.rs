//! Which masks fit which columns, and which of several masks counts.

use nunatak_api_spec::management::MaskAction;
use nunatak_catalog::Result;
use nunatak_metadata::schema::{Column, Columns, NestedType, Primitive, Type};

use super::invalid;

/// Returns the ids of all that is nested in a type, at any depth.
pub(super) fn ids_within(ty: &Type) -> Vec<i32> {
    let Type::Nested(nested) = ty else {
        return Vec::new();
    };
    let parts: Vec<_> = match &**nested {
        NestedType::Struct(members) => {
            let fields = members.fields.iter();
            fields.map(|field| (field.id, &field.field_type)).collect()
        }
        NestedType::List(list) => vec![(list.element_id, &list.element)],
        NestedType::Map(map) => vec![(map.key_id, &map.key), (map.value_id, &map.value)],
    };
    let with_inner = |(id, ty)| [vec![id], ids_within(ty)].concat();
    parts.into_iter().flat_map(with_inner).collect()
}

fn is_in_a_key(id: i32, columns: &Columns<'_>) -> bool {
    columns.all.iter().any(|outer| match outer.column_type {
        Type::Nested(nested) => match &**nested {
            NestedType::Map(map) => map.key_id == id || ids_within(&map.key).contains(&id),
            NestedType::Struct(_) | NestedType::List(_) => false,
        },
        Type::Primitive(_) => false,
    })
}

fn has_fixed_value(ty: &Type) -> bool {
    match ty {
        Type::Primitive(primitive) => !matches!(
            primitive,
            Primitive::Geometry { .. } | Primitive::Geography { .. } | Primitive::Unrecognized(_)
        ),
        Type::Nested(nested) => match &**nested {
            NestedType::Struct(members) => {
                let mut fields = members.fields.iter();
                fields.all(|field| has_fixed_value(&field.field_type))
            }
            NestedType::List(_) | NestedType::Map(_) => true,
        },
    }
}

/// Fails unless the action can be applied to the column.
pub(super) fn check(action: MaskAction, column: &Column<'_>, columns: &Columns<'_>) -> Result<()> {
    use {MaskAction as A, Primitive as P};
    let name = &column.name;
    if column.repeated && is_in_a_key(column.id, columns) {
        return Err(invalid(format_args!(
            "{name} belongs to the key of a map, and masked keys might collide"
        )));
    }
    if action == A::ReplaceWithNull && column.required {
        return Err(invalid(format_args!(
            "{action} cannot mask {name}, which is required"
        )));
    }
    let fits = match (action, column.column_type.as_primitive()) {
        (A::ReplaceWithNull, _) => true,
        (A::MaskToFixedValue, _) => has_fixed_value(column.column_type),
        (A::MaskAlphanum | A::ShowFirst4 | A::ShowLast4, Some(ty)) => *ty == P::String,
        (A::Sha256Global | A::Sha256QueryLocal, Some(ty)) => {
            matches!(ty, P::String | P::Int | P::Long | P::Binary)
        }
        (A::TruncateToYear | A::TruncateToMonth, Some(ty)) => matches!(
            ty,
            P::Date | P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs
        ),
        _ => false,
    };
    if !fits {
        return Err(invalid(format_args!(
            "{action} cannot mask {name}, whose type is {}",
            column.column_type
        )));
    }
    Ok(())
}

/// Returns the mask that counts where two are on one column.
pub(super) fn stricter(one: MaskAction, other: MaskAction) -> MaskAction {
    match (one.min(other), one.max(other)) {
        // Each of these shows what the other hides.
        (MaskAction::ShowFirst4, MaskAction::ShowLast4) => MaskAction::MaskAlphanum,
        (shows_less, _) => shows_less,
    }
}
