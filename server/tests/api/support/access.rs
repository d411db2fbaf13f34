//! Shortcuts for setting up principals, roles and grants in the catalog `default`.

use super::{Client, Value, json, merged, text};

/// `object` is empty for the catalog, `a.b` for a namespace, `a.b/t` for a table and `a.b:v` for a view.
pub fn grant(object: &str, privilege: &str) -> Value {
    let levels = |namespace: &str| namespace.split('.').collect::<Value>();
    let object = match (object.split_once('/'), object.split_once(':')) {
        (Some((namespace, name)), _) => {
            json!({"type": "table", "namespace": levels(namespace), "tableName": name})
        }
        (_, Some((namespace, name))) => {
            json!({"type": "view", "namespace": levels(namespace), "viewName": name})
        }
        _ if object.is_empty() => json!({"type": "catalog"}),
        _ => json!({"type": "namespace", "namespace": levels(object)}),
    };
    json!({"grant": merged(object, json!({"privilege": privilege}))})
}

pub fn grants_of(role: &str) -> String {
    format!("m/catalogs/default/catalog-roles/{role}/grants")
}

pub fn credential(reply: &Value) -> (String, String) {
    (
        text(&reply["credentials"]["clientId"]).into(),
        text(&reply["credentials"]["clientSecret"]).into(),
    )
}

impl Client {
    #[track_caller]
    pub fn create_principal(&self, name: &str) -> (String, String) {
        credential(
            &self
                .post("m/principals", json!({"principal": {"name": name}}))
                .expect(201),
        )
    }

    /// Makes a principal role and a catalog role, both named `role`, with grants as for [`grant`].
    #[track_caller]
    pub fn give_role(&self, principal: &str, role: &str, grants: &[(&str, &str)]) {
        let principal_role = json!({"principalRole": {"name": role}});
        let catalog_role = json!({"catalogRole": {"name": role}});
        self.post("m/principal-roles", principal_role.clone())
            .expect(201);
        self.put(
            &format!("m/principals/{principal}/principal-roles"),
            principal_role,
        )
        .expect(201);
        self.post("m/catalogs/default/catalog-roles", catalog_role.clone())
            .expect(201);
        self.put(
            &format!("m/principal-roles/{role}/catalog-roles/default"),
            catalog_role,
        )
        .expect(201);
        for (object, privilege) in grants {
            self.put(&grants_of(role), grant(object, privilege))
                .expect(201);
        }
    }

    /// A logged-in principal, whose roles have its name.
    #[track_caller]
    pub fn user(&self, name: &str, grants: &[(&str, &str)]) -> Self {
        let (client_id, secret) = self.create_principal(name);
        self.give_role(name, name, grants);
        self.log_in(&client_id, &secret, "")
    }
}
