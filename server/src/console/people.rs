//! The pages that show and change principals and principal roles.

use nunatak_api_spec::management::{
    CreatePrincipalRequest, Principal, PrincipalRole, PrincipalWithCredentials,
};
use nunatak_catalog::url_segment;
use serde_json::json;

use super::catalogs;
use super::reply::{Answer, Form, Reply};
use crate::http::extract::Names;
use nunatak_service::operations::{Session, principal_roles, principals};

/// The page that shows a new secret. It is the form's own reply and not a redirect, because the
/// server keeps only a hash and cannot show the secret again.
fn secret_page(issued: PrincipalWithCredentials) -> Reply {
    let PrincipalWithCredentials {
        principal,
        credentials,
    } = issued;
    let content = json!({
        "owner": principal.name,
        "secrets": [
            ("Client id", credentials.client_id),
            ("Client secret", credentials.client_secret),
        ],
        "next": format!("/principals/{}", url_segment(&principal.name)),
    });
    Reply::Page("secret.html", content)
}

pub async fn principals(session: Session) -> Answer {
    Ok(Reply::Page(
        "principals.html",
        json!({"principals": principals::list(&session).await?}),
    ))
}

pub async fn create_principal(session: Session, form: Form) -> Answer {
    let principal = Principal {
        name: form.text("name").into(),
        client_id: String::new(),
        properties: None,
        revision: Default::default(),
    };
    let request = CreatePrincipalRequest {
        principal,
        credential_rotation_required: None,
    };
    Ok(secret_page(principals::create(&session, request).await?))
}

pub async fn principal(session: Session, Names([name]): Names<1>) -> Answer {
    let content = json!({
        "principal": principals::get(&session, &name).await?,
        "held": principals::roles(&session, &name).await?,
        "roles": principal_roles::list(&session).await?,
    });
    Ok(Reply::Page("principal.html", content))
}

pub async fn change_principal(session: Session, Names([name]): Names<1>, form: Form) -> Answer {
    match form.intent() {
        "assign" => principals::assign_role(&session, &name, &form.chosen("role")?).await?,
        "unassign" => principals::revoke_role(&session, &name, &form.chosen("role")?).await?,
        "reset" => {
            let issued = principals::reset(&session, &name, Default::default()).await?;
            return Ok(secret_page(issued));
        }
        "delete" => {
            principals::delete(&session, &name).await?;
            return Ok(Reply::done("/principals", "deleted"));
        }
        _ => return Err(Form::unknown_intent().into()),
    }
    Ok(Reply::done(
        &format!("/principals/{}", url_segment(name.as_str())),
        "saved",
    ))
}

pub async fn roles(session: Session) -> Answer {
    Ok(Reply::Page(
        "roles.html",
        json!({"roles": principal_roles::list(&session).await?}),
    ))
}

pub async fn create_role(session: Session, form: Form) -> Answer {
    let definition = PrincipalRole {
        name: form.text("name").into(),
        federated: Some(form.is_set("federated")),
        properties: None,
        revision: Default::default(),
    };
    let role = principal_roles::create(&session, definition).await?;
    Ok(Reply::done(
        &format!("/roles/{}", url_segment(&role.name)),
        "created",
    ))
}

/// Shows a principal role, with its members and the catalog roles that it holds in each catalog.
pub async fn role(session: Session, Names([name]): Names<1>) -> Answer {
    let role = principal_roles::get(&session, &name).await?;
    let mut held = Vec::new();
    for place in catalogs::covered(&session, None).await? {
        let roles = principal_roles::catalog_roles(&session, &name, &place.catalog).await?;
        for role in roles {
            held.push(json!({"catalog": place.catalog.as_str(), "name": role.name}));
        }
    }
    let members = principal_roles::members(&session, &name).await?;
    let principals = principals::list(&session).await?;
    Ok(Reply::Page(
        "role.html",
        json!({"role": role, "held": held, "members": members, "principals": principals}),
    ))
}

pub async fn change_role(session: Session, Names([name]): Names<1>, form: Form) -> Answer {
    match form.intent() {
        "assign" => principals::assign_role(&session, &form.chosen("principal")?, &name).await?,
        "unassign" => principals::revoke_role(&session, &form.chosen("principal")?, &name).await?,
        "delete" => {
            principal_roles::delete(&session, &name).await?;
            return Ok(Reply::done("/roles", "deleted"));
        }
        _ => return Err(Form::unknown_intent().into()),
    }
    Ok(Reply::done(
        &format!("/roles/{}", url_segment(name.as_str())),
        "saved",
    ))
}
