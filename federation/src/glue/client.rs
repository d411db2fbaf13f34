//! Glue's protocol, which is signed posts of JSON. We speak it ourselves, because AWS's SDK for
//! Glue would take longer to build than the rest of the server.

use nunatak_catalog::{Error, ErrorKind, Result};
use nunatak_storage::{AwsIdentity, aws_endpoint};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::Value;

use crate::Settings;
use crate::fault::{Attempt, Fault};
use crate::transport::{Reply, THROTTLED_RETRIES, Transport, all_pages, back_off, json_request};

const SERVICE: &str = "glue";
/// The header that names a call's operation.
const TARGET: HeaderName = HeaderName::from_static("x-amz-target");
/// How often a read is made again after a failure in Glue itself. AWS's SDKs do the same.
const READ_RETRIES: u32 = 2;
/// The error of a database that stands for another system, which has refused or failed.
const SOURCE_FAILED: &str = "FederationSourceException";
/// The codes with which that system has certainly done nothing.
const SOURCE_REFUSALS: [&str; 5] = [
    "AccessDeniedException",
    "EntityNotFoundException",
    "InvalidCredentialsException",
    "InvalidInputException",
    "OperationNotSupportedException",
];
/// The errors after which a call may or may not have had its effect, and a later one may succeed.
const TRANSIENT: [&str; 4] = [
    "FederationSourceRetryableException",
    "InternalServiceException",
    "OperationTimeoutException",
    "ResourceNotReadyException",
];

pub(super) struct Client {
    endpoint: Url,
    catalog_id: Option<String>,
    identity: AwsIdentity,
    transport: Transport,
}

/// The answers that callers act on. Any other is a [`Fault`].
pub(super) enum Answer {
    Done(Value),
    NotFound,
    /// The name is taken, or the `VersionId` is not the latest.
    Conflict,
}

impl Client {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let target = &settings.config.target;
        let region = settings.aws_region(None)?;
        Ok(Self {
            endpoint: match &target.uri {
                Some(uri) => settings.environment.http.endpoint("uri", uri)?,
                None => aws_endpoint(SERVICE, &region)?,
            },
            catalog_id: target.catalog_id.clone(),
            identity: settings.aws_identity(&region)?,
            transport: Transport::new(settings)?,
        })
    }

    /// Makes a call, and repeats it only while it is throttled. After any other failure, a repeat
    /// might conflict with the first try's own success.
    pub async fn call(&self, operation: &str, mut input: Value) -> Attempt<Answer> {
        if let Some(id) = &self.catalog_id
            && let Some(fields) = input.as_object_mut()
        {
            fields.insert("CatalogId".into(), id.as_str().into());
        }
        for retry in 0..=THROTTLED_RETRIES {
            if retry > 0 {
                back_off(retry - 1).await;
            }
            let body = Some(input.to_string().into());
            let mut request = json_request(
                Method::POST,
                self.endpoint.clone(),
                "application/x-amz-json-1.1",
                body,
            );
            if let Ok(target) = HeaderValue::try_from(format!("AWSGlue.{operation}")) {
                request.headers_mut().insert(TARGET, target);
            }
            let sign = async { Ok(self.identity.sign(SERVICE, &mut request).await?) };
            self.transport
                .in_time("getting AWS credentials", sign)
                .await?;
            let reply = self.transport.send(request).await?;
            if let Some(answer) = answer(operation, &reply)? {
                return Ok(answer);
            }
        }
        Err(ErrorKind::Unavailable
            .with(format!("Glue keeps throttling {operation}"))
            .into())
    }

    /// Makes a call that reads, and repeats it if Glue answers with a transient failure. A call
    /// that got no answer has used up its time, and is not repeated.
    async fn read(&self, operation: &str, input: Value) -> Attempt<Answer> {
        for retry in 0..READ_RETRIES {
            match self.call(operation, input.clone()).await {
                Err(Fault::InDoubt(error)) if error.kind == ErrorKind::BadGateway => {
                    back_off(retry).await;
                }
                outcome => return outcome,
            }
        }
        self.call(operation, input).await
    }

    /// Reads one object or page. Returns `None` if the object does not exist.
    pub async fn get(&self, operation: &str, input: Value) -> Result<Option<Value>> {
        let answer = self.read(operation, input).await;
        match answer.map_err(Fault::into_read_error)? {
            Answer::Done(output) => Ok(Some(output)),
            Answer::NotFound => Ok(None),
            Answer::Conflict => {
                Err(ErrorKind::Unavailable
                    .with(format!("Glue is busy with what {operation} asks for")))
            }
        }
    }

    /// Reads every page of a listing, and returns the items in the field that `list` names.
    pub async fn list(&self, operation: &str, input: &Value, list: &str) -> Result<Vec<Value>> {
        all_pages(|token| async move {
            let mut input = input.clone();
            if let Some(token) = token
                && let Some(fields) = input.as_object_mut()
            {
                fields.insert("NextToken".into(), token.into());
            }
            let page = self.get(operation, input).await?.unwrap_or_default();
            Ok((
                page[list].as_array().cloned().unwrap_or_default(),
                page["NextToken"].as_str().map(str::to_owned),
            ))
        })
        .await
    }
}

/// Whether an error from [`answer`] says that the system behind a federated database cannot be
/// used, for a reason that will not pass by itself.
pub(super) fn is_broken_source(error: &Error) -> bool {
    error.kind == ErrorKind::BadGateway && error.message.ends_with(SOURCE_FAILED)
}

/// Interprets a reply. Returns `None` if the call was throttled.
fn answer(operation: &str, reply: &Reply) -> Attempt<Option<Answer>> {
    if reply.status.is_success() {
        let output = if reply.body.is_empty() {
            Value::Null
        } else {
            reply.json()?
        };
        return Ok(Some(Answer::Done(output)));
    }
    let error: Value = reply.json().unwrap_or_default();
    let code = error["__type"]
        .as_str()
        .and_then(|code| code.rsplit('#').next())
        .unwrap_or_default();
    let source_code = error["FederationSourceErrorCode"]
        .as_str()
        .unwrap_or_default();
    let answered = format!(
        "Glue answered {operation} with {} {code}",
        reply.status.as_u16()
    );
    // Glue's message is passed on only for some errors, because one about a signature quotes the
    // request with its session token.
    let explained = || {
        let message = error["Message"].as_str().or(error["message"].as_str());
        format!("{answered}: {}", message.unwrap_or_default())
    };
    match code {
        "ThrottlingException" => Ok(None),
        _ if reply.status.as_u16() == 429 => Ok(None),
        "EntityNotFoundException" => Ok(Some(Answer::NotFound)),
        "AlreadyExistsException" | "ConcurrentModificationException" => Ok(Some(Answer::Conflict)),
        "InvalidInputException"
        | "ValidationException"
        | "ResourceNumberLimitExceededException" => {
            Err(ErrorKind::BadRequest.with(explained()).into())
        }
        "AccessDeniedException" => Err(ErrorKind::Forbidden.with(explained()).into()),
        SOURCE_FAILED if !SOURCE_REFUSALS.contains(&source_code) => {
            let message = format!("{answered}: {source_code}");
            Err(Fault::InDoubt(ErrorKind::BadGateway.with(message)))
        }
        _ if reply.status.is_server_error() || TRANSIENT.contains(&code) => {
            Err(Fault::InDoubt(ErrorKind::BadGateway.with(answered)))
        }
        _ => Err(ErrorKind::BadGateway.with(answered).into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::reply;

    fn answer_to(status: u16, code: &str) -> Attempt<Option<Answer>> {
        let body = json!({"__type": format!("com.amazonaws.glue#{code}"), "Message": "details"});
        answer("UpdateTable", &reply(status, &body))
    }

    #[test]
    fn throttling_a_missing_record_and_a_conflict_are_no_faults() {
        assert!(matches!(answer_to(400, "ThrottlingException"), Ok(None)));
        assert!(matches!(answer_to(429, "Other"), Ok(None)));
        assert!(matches!(
            answer_to(400, "EntityNotFoundException"),
            Ok(Some(Answer::NotFound))
        ));
        assert!(matches!(
            answer_to(400, "ConcurrentModificationException"),
            Ok(Some(Answer::Conflict))
        ));
    }

    #[test]
    fn only_glues_own_failures_leave_a_change_in_doubt_and_few_messages_are_passed_on() {
        for (status, code, kind, is_quoted) in [
            (400, "InvalidInputException", ErrorKind::BadRequest, true),
            (400, "AccessDeniedException", ErrorKind::Forbidden, true),
            (
                403,
                "InvalidSignatureException",
                ErrorKind::BadGateway,
                false,
            ),
            (
                400,
                "OperationTimeoutException",
                ErrorKind::CommitStateUnknown,
                false,
            ),
            (500, "Other", ErrorKind::CommitStateUnknown, false),
        ] {
            let error = answer_to(status, code).err().unwrap().into_change_error();
            assert_eq!(error.kind, kind, "{code}");
            assert_eq!(error.message.contains("details"), is_quoted, "{error}");
        }
    }
}
