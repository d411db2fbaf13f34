//! Shortcuts for setting up principals, roles and grants in the catalog `default`.

use super::{Client, Value, json, merged, text};

/// The body of a request about one grant. `object` is empty for the catalog, `a.b` for a namespace,
/// `a.b/t` for a table and `a.b:v` for a view.
pub fn grant(object: &str, privilege: &str) -> Value {
    let levels = |namespace: &str| namespace.split('.').collect::<Value>();
    let object = if let Some((namespace, name)) = object.split_once('/') {
        json!({"type": "table", "namespace": levels(namespace), "tableName": name})
    } else if let Some((namespace, name)) = object.split_once(':') {
        json!({"type": "view", "namespace": levels(namespace), "viewName": name})
    } else if object.is_empty() {
        json!({"type": "catalog"})
    } else {
        json!({"type": "namespace", "namespace": levels(object)})
    };
    json!({"grant": merged(object, json!({"privilege": privilege}))})
}

/// The path of a catalog role's grants.
pub fn grants_of(role: &str) -> String {
    format!("m/catalogs/default/catalog-roles/{role}/grants")
}

/// The client id and the secret in a reply that issues them.
pub fn credential(reply: &Value) -> (String, String) {
    (
        text(&reply["credentials"]["clientId"]).into(),
        text(&reply["credentials"]["clientSecret"]).into(),
    )
}

impl Client {
    /// Creates a principal, and returns its client id and secret.
    #[track_caller]
    pub fn create_principal(&self, name: &str) -> (String, String) {
        let reply = self.post("m/principals", json!({"principal": {"name": name}}));
        credential(&reply.expect(201))
    }

    /// Gives a principal a new principal role that holds a new catalog role, both named `role`.
    /// Each of `grants` is an object and a privilege, as [`grant`] takes them.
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

    /// Creates a principal with these grants, through roles of its own name, and logs in as it.
    #[track_caller]
    pub fn user(&self, name: &str, grants: &[(&str, &str)]) -> Self {
        let (client_id, secret) = self.create_principal(name);
        self.give_role(name, name, grants);
        self.log_in(&client_id, &secret, "")
    }
}
