//! Proofs of a cloud identity, as Vault's auth methods take them. Nothing here runs unless that login is chosen.

mod context;

use bytes::Bytes;
use data_encoding::{BASE64, HEXLOWER};
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4 as aws;
use reqsign_azure_storage as azure;
use reqsign_core::{Context, ProvideCredential, ProvideCredentialChain, SignRequest};
use reqsign_google as google;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use self::context::Host;
use crate::config::{CloudIdentity, Token};
use crate::model::CollectSorted;

const CALLER_IDENTITY: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Vault takes no JWT that lasts over 15 minutes, unless the role says so.
const GOOGLE_JWT_SECONDS: i64 = 600;
const AZURE_METADATA: &str = "http://169.254.169.254/metadata";

/// The fields of the login, beside `role`. The error quotes no credential and no answer.
pub async fn proof(identity: &CloudIdentity, role: &str) -> Result<Value, String> {
    let host = Host::default();
    let context = host.context();
    let proof = match identity {
        CloudIdentity::Aws { region, header_value, keys, session_token } => {
            let keys = keys.as_ref().map(|keys| (keys, session_token.as_ref()));
            aws_request(&context, region, header_value.as_deref(), keys).await
        }
        CloudIdentity::Gce { service_account } => {
            let query = encoded(&[("audience", Some(&audience(role))), ("format", Some("full"))]);
            let jwt = google_metadata(&context, service_account.as_deref(), &format!("identity?{query}")).await;
            jwt.map(|jwt| json!({"jwt": jwt})).ok_or("Google's metadata service gives no identity")
        }
        CloudIdentity::GcpIam { service_account, credentials } => {
            google_jwt(&context, role, service_account.as_deref(), credentials.as_ref()).await
        }
        CloudIdentity::Azure { resource, client_id, object_id, environment_scope } => {
            let which = [
                ("resource", Some(&**resource)),
                ("client_id", client_id.as_deref()),
                ("object_id", object_id.as_deref()),
            ];
            azure_identity(&context, &encoded(&which), environment_scope.as_deref()).await
        }
    };
    proof.map_err(|what| host.explain(what))
}

/// A signed request for STS, which Vault sends on to learn who signed it.
async fn aws_request(
    context: &Context,
    region: &str,
    header_value: Option<&str>,
    keys: Option<(&(Token, Token), Option<&Token>)>,
) -> Result<Value, &'static str> {
    let credential = match keys {
        Some(((id, secret), session_token)) => {
            let mut provider = aws::StaticCredentialProvider::new(id.expose(), secret.expose());
            if let Some(token) = session_token {
                provider = provider.with_session_token(token.expose());
            }
            provider.provide_credential(context).await
        }
        None => aws::DefaultCredentialProvider::new().provide_credential(context).await,
    };
    let credential = credential
        .ok()
        .flatten()
        .ok_or("there are no AWS credentials in the environment, a profile or a metadata service")?;
    let url = match region {
        "us-east-1" => "https://sts.amazonaws.com/".to_owned(),
        _ if region.starts_with("cn-") => format!("https://sts.{region}.amazonaws.com.cn/"),
        _ => format!("https://sts.{region}.amazonaws.com/"),
    };
    let mut request = Request::post(&url).header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=utf-8");
    if let Some(value) = header_value {
        request = request.header("x-vault-aws-iam-server-id", value);
    }
    const UNSIGNED: &str = "the request for AWS can't be signed";
    let hash = aws::PayloadHash::new(HEXLOWER.encode(&Sha256::digest(CALLER_IDENTITY))).map_err(|_| UNSIGNED)?;
    let (mut head, ()) = request.extension(hash).body(()).map_err(|_| UNSIGNED)?.into_parts();
    // Vault refuses a header of AWS's that it does not expect.
    let signer = aws::RequestSigner::new("sts", region).with_payload_checksum_mode(aws::PayloadChecksumMode::NoHeader);
    signer.sign_request(context, &mut head, Some(&credential), None).await.map_err(|_| UNSIGNED)?;
    let header = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        (as_go_spells(name.as_str()), json!([String::from_utf8_lossy(value.as_bytes())]))
    };
    let headers: Map<_, _> = head.headers.iter().filter(|(name, _)| *name != "host").map(header).collect_sorted();
    Ok(json!({
        "iam_http_request_method": "POST",
        "iam_request_url": BASE64.encode(url.as_bytes()),
        "iam_request_body": BASE64.encode(CALLER_IDENTITY.as_bytes()),
        "iam_request_headers": BASE64.encode(Value::Object(headers).to_string().as_bytes()),
    }))
}

/// With a capital after each dash.
fn as_go_spells(header: &str) -> String {
    let mut name = header.to_owned();
    for at in std::iter::once(0).chain(header.match_indices('-').map(|(at, _)| at + 1)) {
        name.get_mut(at..=at).into_iter().for_each(str::make_ascii_uppercase);
    }
    name
}

fn audience(role: &str) -> String {
    format!("http://vault/{role}")
}

async fn google_metadata(context: &Context, account: Option<&str>, item: &str) -> Option<String> {
    let host = context.env_var("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".to_owned());
    let account = utf8_percent_encode(account.unwrap_or("default"), NON_ALPHANUMERIC);
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/{account}/{item}");
    let body = fetch(context, Request::get(url).header("metadata-flavor", "Google").body(Bytes::new()).ok()?).await?;
    Some(str::from_utf8(&body).ok()?.trim().to_owned())
}

/// Has Google sign a JWT for the service account.
async fn google_jwt(
    context: &Context,
    role: &str,
    account: Option<&str>,
    key_file: Option<&Token>,
) -> Result<Value, &'static str> {
    let credential = match key_file {
        Some(json) => google::StaticCredentialProvider::new(json.expose()).provide_credential(context).await,
        None => google::DefaultCredentialProvider::new().provide_credential(context).await,
    };
    let credential = credential.ok().flatten().ok_or("there are no Google credentials that can be used")?;
    let account = account.or(credential.service_account().map(google::ServiceAccount::client_email));
    let account = match account.or(credential.signer_email()) {
        Some(account) => account.to_owned(),
        None => google_metadata(context, None, "email").await.ok_or("the service account must be named")?,
    };
    let claims =
        json!({"aud": audience(role), "sub": account, "exp": Timestamp::now().as_second() + GOOGLE_JWT_SECONDS});
    let name = utf8_percent_encode(&account, NON_ALPHANUMERIC);
    let url = format!("https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{name}:signJwt");
    let signed = async {
        let (mut head, ()) = Request::post(url).header(CONTENT_TYPE, "application/json").body(()).ok()?.into_parts();
        let signer = google::RequestSigner::new("iamcredentials").with_scope(GOOGLE_SCOPE);
        signer.sign_request(context, &mut head, Some(&credential), None).await.ok()?;
        let body = json!({"payload": claims.to_string()}).to_string();
        let answer: Value =
            serde_json::from_slice(&fetch(context, Request::from_parts(head, body.into())).await?).ok()?;
        Some(json!({"jwt": answer["signedJwt"].as_str()?}))
    };
    signed.await.ok_or("Google signs no JWT for the service account, which takes iam.serviceAccounts.signJwt")
}

/// `which` is the query that picks the managed identity's token.
async fn azure_identity(context: &Context, which: &str, scope: Option<&str>) -> Result<Value, &'static str> {
    let metadata = async |item: &str| {
        let request = Request::get(format!("{AZURE_METADATA}/{item}")).header("metadata", "true");
        serde_json::from_slice::<Value>(&fetch(context, request.body(Bytes::new()).ok()?).await?).ok()
    };
    let mut jwt = None;
    if let Some(scope) = scope {
        let chain = ProvideCredentialChain::new()
            .push(azure::ClientSecretCredentialProvider::new().with_scope(scope))
            .push(azure::WorkloadIdentityCredentialProvider::new().with_scope(scope));
        if let Ok(Some(azure::Credential::BearerToken { token, .. })) = chain.provide_credential(context).await {
            jwt = Some(token);
        }
    }
    if jwt.is_none() {
        let answer = metadata(&format!("identity/oauth2/token?api-version=2018-02-01&{which}")).await;
        jwt = answer.and_then(|answer| Some(answer["access_token"].as_str()?.to_owned()));
    }
    let mut proof = json!({"jwt": jwt.ok_or("Azure gives no token for this identity")?});
    // Vault says so if the role is bound to one of these and it is missing.
    let instance = metadata("instance?api-version=2018-02-01").await.unwrap_or_default();
    for (field, name) in [
        ("subscription_id", "subscriptionId"),
        ("resource_group_name", "resourceGroupName"),
        ("vm_name", "name"),
        ("vmss_name", "vmScaleSetName"),
    ] {
        if let Some(text) = instance["compute"][name].as_str() {
            proof[field] = text.into();
        }
    }
    Ok(proof)
}

/// The body of a success. The host has taken note of anything else.
async fn fetch(context: &Context, request: Request<Bytes>) -> Option<Bytes> {
    let response = context.http_send(request).await.ok()?;
    response.status().is_success().then(|| response.into_body())
}

fn encoded(pairs: &[(&str, Option<&str>)]) -> String {
    let pairs = pairs.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
