//! Mocks of AWS, Google Cloud and Azure at their real addresses, on the loopback of a private network namespace.
//! They check what a cloud would: signatures, tokens and headers.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair, SigningKey};
use ring::{digest, hmac, rsa, signature};
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use super::becalm::Folder;
use super::servers;
use super::vault::serve_one;

const INSIDE: &str = "BECALM_TEST_IN_CLOUD";
const METADATA: &str = "169.254.169.254";
const HOSTS: [&str; 10] = [
    "sts.amazonaws.com",
    "sts.eu-west-1.amazonaws.com",
    "metadata.google.internal",
    "www.googleapis.com",
    "oauth2.googleapis.com",
    "iam.googleapis.com",
    "iamcredentials.googleapis.com",
    "compute.googleapis.com",
    "login.microsoftonline.com",
    "management.azure.com",
];

pub const AWS_ROLE: &str = "arn:aws:iam::123456789012:role/app";
pub const AWS_KEYS: [&str; 2] = ["AKIDOFTHEUSER", "secret-of-the-user"];
const AWS_INSTANCE_KEYS: [&str; 3] = ["ASIAOFTHEINSTANCE", "secret-of-the-instance", "session-of-the-instance"];
pub const GOOGLE_ACCOUNT: &str = "app@shop.iam.gserviceaccount.com";
pub const AZURE_TENANT: &str = "11111111-1111-1111-1111-111111111111";
pub const AZURE_SUBSCRIPTION: &str = "33333333-3333-3333-3333-333333333333";
pub const AZURE_PRINCIPAL: &str = "22222222-2222-2222-2222-222222222222";

pub struct Cloud {
    /// It signs every JWT, and is the key of Google's service account.
    key: KeyPair,
    /// The host and the path of each request so far.
    requests: Mutex<Vec<String>>,
}

struct Request<'a> {
    method: &'a str,
    path: String,
    /// From the query, and from a form.
    params: BTreeMap<String, String>,
    headers: BTreeMap<String, &'a str>,
    body: &'a str,
}

impl Cloud {
    /// Runs the calling test again in namespaces of its own, which have no way out, and there calls `test`.
    pub fn isolated(test: impl FnOnce(&Self)) {
        if env::var_os(INSIDE).is_some() {
            return test(&Self::start());
        }
        if ["vault", "openssl"].iter().any(|name| servers::program(name).is_none()) {
            return;
        }
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
        let unshare = || {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--net", "--mount"]).env("PATH", &path);
            command
        };
        if !unshare().args(["ip", "link", "set", "lo", "up"]).status().is_ok_and(|status| status.success()) {
            return servers::skip("there is no way to make a private network");
        }
        let mut again = unshare();
        again.arg(env::current_exe().unwrap()).args(["--exact", "--nocapture", thread::current().name().unwrap()]);
        let output = again.env(INSIDE, "1").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
    }

    fn start() -> Arc<Self> {
        let folder = Folder::new();
        let mut authority = CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "Cloud CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(HOSTS.map(str::to_owned)).unwrap().signed_by(&key, &authority).unwrap();
        folder.write("certs/ca-certificates.crt", authority.pem());
        folder.write("hosts", format!("127.0.0.1 localhost\n{METADATA} {}\n", HOSTS.join(" ")));
        let lines = format!(
            "ip link set lo up; ip address add {METADATA}/32 dev lo; test -z \"$(ip route show default)\"
             mount --bind hosts /etc/hosts; mount -t tmpfs tmpfs /etc/ssl/certs; cp certs/* /etc/ssl/certs
             openssl genpkey -algorithm RSA -out key.pem"
        );
        folder.program("sh", ["-ec", &lines]).finish().expect_status(0);
        let signer = KeyPair::from_pem(&fs::read_to_string(folder.path("key.pem")).unwrap()).unwrap();
        let cloud = Arc::new(Self { key: signer, requests: Mutex::default() });

        #[allow(deprecated, reason = "ring is the only provider that becalm is built with")]
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let tls = Arc::new(tls.with_single_cert(vec![certificate.der().clone()], key).unwrap());
        for (port, tls) in [(80, None), (443, Some(tls))] {
            let (listener, cloud) = (TcpListener::bind((METADATA, port)).unwrap(), cloud.clone());
            thread::spawn(move || {
                for mut stream in listener.incoming().flatten() {
                    let answer = |request: &str| cloud.answer(request);
                    match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                        Some(tls) => serve_one(&mut rustls::StreamOwned::new(tls, stream), answer),
                        None => serve_one(&mut stream, answer),
                    }
                }
            });
        }
        cloud
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    /// The key file of Google's service account.
    pub fn google_key_file(&self) -> String {
        json!({"type": "service_account", "project_id": "shop", "client_id": "1", "client_email": GOOGLE_ACCOUNT,
               "private_key_id": "key", "private_key": self.key.serialize_pem(),
               "token_uri": "https://oauth2.googleapis.com/token"})
        .to_string()
    }

    fn answer(&self, text: &str) -> (u16, String) {
        let Some(request) = Request::parse(text) else { return (400, String::new()) };
        let host = request.header("host");
        self.requests.lock().unwrap().push(format!("{host}{}", request.path));
        let body = match host {
            _ if host.starts_with("sts.") => sts(&request),
            METADATA if request.path.starts_with("/latest/") => aws_metadata(&request),
            _ if host.contains("google") => self.google(&request),
            _ => self.azure(&request),
        };
        eprintln!("{} {host}{}: {}", request.method, request.path, body.is_some());
        body.map_or((403, String::new()), |body| (200, body))
    }

    fn google(&self, request: &Request) -> Option<String> {
        let token = json!({"access_token": "google-token", "expires_in": 3600, "token_type": "Bearer"}).to_string();
        let bearer = request.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
        let is_known = bearer == "google-token" || self.has_signed(bearer);
        let path = &request.path;
        if request.header("host") == "metadata.google.internal" {
            (request.header("metadata-flavor") == "Google").then_some(())?;
            let instance = json!({"project_id": "shop", "project_number": 1, "zone": "europe-west1-b", "instance_id": "7",
                                  "instance_name": "vm", "instance_creation_timestamp": 1});
            return match path.strip_prefix("/computeMetadata/v1/instance/service-accounts/default/")? {
                "identity" if request.params.get("format")? == "full" => Some(self.jwt(
                    json!({"aud": request.params.get("audience")?, "sub": "1", "google": {"compute_engine": instance}}),
                )),
                "token" => Some(token),
                "email" => Some(GOOGLE_ACCOUNT.to_owned()),
                _ => None,
            };
        }
        let body = match path.as_str() {
            "/token" => return self.has_signed(request.params.get("assertion")?).then_some(token),
            "/oauth2/v1/certs" => json!({"key": CertificateParams::default().self_signed(&self.key).unwrap().pem()}),
            _ if !is_known => return None,
            _ if path.ends_with(&format!("/{GOOGLE_ACCOUNT}:signJwt")) => {
                let payload = serde_json::from_str::<Value>(request.body).ok()?["payload"].take();
                json!({"keyId": "key", "signedJwt": self.jwt(serde_json::from_str(payload.as_str()?).ok()?)})
            }
            _ if request.method == "GET" && path.contains("/serviceAccounts/") => {
                json!({"email": GOOGLE_ACCOUNT, "uniqueId": "1", "projectId": "shop"})
            }
            _ if path.ends_with("/instances/vm") => {
                json!({"id": "7", "name": "vm", "status": "RUNNING",
                       "creationTimestamp": "1970-01-01T00:00:01Z", "zone": "zones/europe-west1-b"})
            }
            _ => return None,
        };
        Some(body.to_string())
    }

    fn azure(&self, request: &Request) -> Option<String> {
        let issuer = format!("https://login.microsoftonline.com/{AZURE_TENANT}");
        let token = |audience: &str| {
            let id = format!(
                "/subscriptions/{AZURE_SUBSCRIPTION}/resourcegroups/shop/providers/Microsoft.Compute/virtualMachines/vm"
            );
            let jwt = self.jwt(json!({"iss": issuer, "aud": audience, "oid": AZURE_PRINCIPAL, "xms_mirid": id}));
            json!({"access_token": jwt, "expires_in": 3600, "token_type": "Bearer"})
        };
        let param = |name: &str| request.params.get(name).map(String::as_str);
        let path = request.path.as_str();
        let body = match path {
            _ if request.header("host") == METADATA && request.header("metadata") != "true" => return None,
            "/metadata/instance" => {
                json!({"compute": {"name": "vm", "resourceGroupName": "shop",
                                   "subscriptionId": AZURE_SUBSCRIPTION, "vmScaleSetName": ""}})
            }
            "/metadata/identity/oauth2/token" if param("client_id").is_none_or(|id| id == "app") => {
                token(param("resource")?)
            }
            "/keys" => {
                let key = rsa::KeyPair::from_pkcs8(self.key.serialized_der()).unwrap();
                let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = key.public().into();
                let [n, e] = [n, e].map(|number| BASE64URL_NOPAD.encode(&number));
                json!({"keys": [{"kty": "RSA", "kid": "key", "use": "sig", "n": n, "e": e}]})
            }
            _ if path.ends_with("/openid-configuration") => json!({
                "issuer": issuer, "jwks_uri": "https://login.microsoftonline.com/keys",
                "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/oauth2/v2.0/token"),
            }),
            _ if path.ends_with("/discovery/instance") => {
                json!({"tenant_discovery_endpoint": format!("{issuer}/v2.0/.well-known/openid-configuration")})
            }
            _ if path.ends_with("/token")
                && param("client_secret").or(param("client_assertion")) == Some("azure-secret") =>
            {
                token(param("scope")?.split("/.default").next()?)
            }
            _ if path.ends_with("/virtualMachines/vm") && path.contains("/resourceGroups/shop/") => {
                json!({"location": "here", "identity": {"principalId": AZURE_PRINCIPAL}})
            }
            _ => return None,
        };
        Some(body.to_string())
    }

    fn jwt(&self, mut claims: Value) -> String {
        let now = jiff::Timestamp::now().as_second();
        for (name, time) in [("iat", now), ("nbf", now), ("exp", now + 600)] {
            claims.as_object_mut().unwrap().entry(name).or_insert(time.into());
        }
        let parts = [json!({"alg": "RS256", "kid": "key"}), claims];
        let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
        format!("{signed}.{}", BASE64URL_NOPAD.encode(&self.key.sign(signed.as_bytes()).unwrap()))
    }

    fn has_signed(&self, jwt: &str) -> bool {
        let key = signature::UnparsedPublicKey::new(&signature::RSA_PKCS1_2048_8192_SHA256, self.key.public_key_raw());
        let (signed, mark) = jwt.rsplit_once('.').unwrap_or_default();
        BASE64URL_NOPAD.decode(mark.as_bytes()).is_ok_and(|mark| key.verify(signed.as_bytes(), &mark).is_ok())
    }
}

fn aws_metadata(request: &Request) -> Option<String> {
    if (request.method, request.path.as_str()) == ("PUT", "/latest/api/token") {
        return Some("imds-token".to_owned());
    }
    (request.header("x-aws-ec2-metadata-token") == "imds-token").then_some(())?;
    let [id, secret, session] = AWS_INSTANCE_KEYS;
    let expiration = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(6)).strftime("%FT%TZ").to_string();
    match request.path.strip_prefix("/latest/meta-data/iam/security-credentials/")? {
        "" => Some("app".to_owned()),
        _ => Some(
            json!({"Code": "Success", "AccessKeyId": id, "SecretAccessKey": secret,
                   "Token": session, "Expiration": expiration})
            .to_string(),
        ),
    }
}

/// Answers `GetCallerIdentity` if its Signature Version 4 is right.
fn sts(request: &Request) -> Option<String> {
    let field = |name: &str| request.header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(name));
    let ((id, scope), signed) = (field("Credential=")?.split_once('/')?, field("SignedHeaders=")?);
    let secret = match id {
        _ if id == AWS_KEYS[0] => AWS_KEYS[1],
        _ if id == AWS_INSTANCE_KEYS[0] && request.header("x-amz-security-token") == AWS_INSTANCE_KEYS[2] => {
            AWS_INSTANCE_KEYS[1]
        }
        _ => return None,
    };
    let region = request.header("host").strip_prefix("sts.")?.strip_suffix(".amazonaws.com").unwrap_or("us-east-1");
    scope.ends_with(&format!("/{region}/sts/aws4_request")).then_some(())?;
    let hash = |text: &str| HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let headers: String = signed.split(';').map(|name| format!("{name}:{}\n", request.header(name))).collect();
    let canonical = format!("{}\n/\n\n{headers}\n{signed}\n{}", request.method, hash(request.body));
    let to_sign = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", request.header("x-amz-date"), hash(&canonical));
    let mark = scope.split('/').chain([to_sign.as_str()]).fold(format!("AWS4{secret}").into_bytes(), |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    (field("Signature=")? == HEXLOWER.encode(&mark)).then(|| {
        "<GetCallerIdentityResponse xmlns=\"https://sts.amazonaws.com/doc/2011-06-15/\"><GetCallerIdentityResult>\
         <Arn>arn:aws:sts::123456789012:assumed-role/app/i-1</Arn><UserId>AROA1:i-1</UserId>\
         <Account>123456789012</Account></GetCallerIdentityResult></GetCallerIdentityResponse>"
            .to_owned()
    })
}

impl<'a> Request<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (head, body) = text.split_once("\r\n\r\n")?;
        let mut words = head.split(' ');
        let (method, target) = (words.next()?, words.next()?);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        Some(Self {
            method,
            path: percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned(),
            params: [query, body]
                .iter()
                .flat_map(|form| form_urlencoded::parse(form.as_bytes()).into_owned())
                .collect(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value)).collect(),
            body,
        })
    }

    fn header(&self, name: &str) -> &'a str {
        self.headers.get(name).copied().unwrap_or_default()
    }
}
