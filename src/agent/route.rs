//! Tells the requests for damped lists from those that are passed on.

use std::time::Duration;

use data_encoding::{BASE64, HEXLOWER};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use crate::config::{Token, duration};
use crate::model::{Query, Selection, StatusSet, consul, nomad};

/// Consul's own.
const USUAL_WAIT: Duration = Duration::from_secs(300);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// The datacenter that stands for Nomad's own services.
const NOMAD: &str = "nomad";

/// A request for a damped list.
#[derive(Debug, PartialEq)]
pub struct ListRequest {
    pub query: Query,
    pub credentials: Credentials,
    /// It is to be answered once the list's index passes this. Zero: at once.
    pub index: u64,
    pub wait: Duration,
}

/// What a caller shows to Consul, or to a proxy in front of Consul.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub token: Option<Token>,
    pub basic_auth: Option<Token>,
}

impl Credentials {
    /// Names a caller, also on disk, without giving its token away.
    pub fn fingerprint(&self) -> String {
        let parts = [&self.token, &self.basic_auth].map(|part| Sha256::digest(part.as_ref().map_or("", Token::expose)));
        HEXLOWER.encode(&Sha256::digest(parts.concat()))
    }
}

/// Nothing for a request that is passed on. So is one with a mistake, which Consul then reports in its own words.
pub fn list_request(method: &Method, uri: &Uri, headers: &HeaderMap, nomad_services: bool) -> Option<ListRequest> {
    let path = uri.path().strip_prefix("/v1/").filter(|_| method == Method::GET)?;
    let name = match (path.strip_prefix("health/service/"), path.strip_prefix("health/connect/")) {
        (Some(name), _) | (_, Some(name)) => Some(percent_decode_str(name).decode_utf8().ok()?.into_owned()),
        _ if path == "catalog/services" => None,
        _ => return None,
    };
    let mut given =
        Parameters(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect());
    let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned()).filter(|value| !value.is_empty());
    let credentials = credentials(given.take("token").or(header("x-consul-token")), header(AUTHORIZATION.as_str()))?;
    let index = given.take("index").map_or(Some(0), |index| index.parse().ok())?;
    let wait = given.take("wait").map_or(Some(Duration::ZERO), |wait| duration::parse(&wait).ok())?;
    let wait = if wait.is_zero() { USUAL_WAIT } else { wait.min(LONGEST_WAIT) };
    let is_passing = match given.take_all("passing").first().map(String::as_str) {
        Some("" | "1" | "t" | "T" | "true" | "TRUE" | "True") => true,
        None | Some("0" | "f" | "F" | "false" | "FALSE" | "False") => false,
        Some(_) => return None,
    };
    let wants_the_present = !given.take_all("consistent").is_empty();
    for about_the_transport in ["stale", "cached", "pretty", "max_stale"] {
        given.take_all(about_the_transport);
    }
    let (datacenter, namespace) = (given.take("dc"), given.take("ns").or(header("x-consul-namespace")));
    let mut tags = given.take_all("tag");
    tags.sort();
    let select = |statuses| Selection { tags, statuses, floor: None };
    let query = if nomad_services && datacenter.as_deref() == Some(NOMAD) {
        // Asking for every status would leave the checks unread, and a reader that filters by itself needs them.
        let statuses = if is_passing { StatusSet::PASSING } else { StatusSet::parse("passing,critical").ok()? };
        let item = name.map_or(nomad::Item::Services, |name| nomad::Item::Service { name, select: select(statuses) });
        nomad::Query { item, namespace, region: None }.into()
    } else {
        let near = given.take("near");
        // The agent's own connection has another source address than the caller's.
        if wants_the_present || near.as_deref() == Some("_ip") {
            return None;
        }
        let item = match name {
            None => consul::Item::Services,
            Some(name) if is_passing && !name.is_empty() => {
                let connect = path.starts_with("health/connect/");
                consul::Item::Service { name, select: select(StatusSet::PASSING), near, connect }
            }
            Some(_) => return None,
        };
        let scope = consul::Scope {
            datacenter,
            namespace,
            partition: given.take("partition").or(header("x-consul-partition")),
            peer: given.take("peer"),
            sameness_group: given.take("sameness-group"),
            parameters: given.0,
        };
        consul::Query { item, scope }.into()
    };
    Some(ListRequest { query, credentials, index, wait })
}

/// The same address, for a request that does not block.
pub fn without_index(uri: &Uri) -> Option<Uri> {
    let kept: Vec<_> = uri.query()?.split('&').filter(|pair| !pair.starts_with("index=")).collect();
    format!("{}?{}", uri.path(), kept.join("&")).parse().ok()
}

/// Nothing for a kind of authorization that a watch could not repeat.
fn credentials(token: Option<String>, authorization: Option<String>) -> Option<Credentials> {
    let mut credentials = Credentials { token: token.map(Token::new), basic_auth: None };
    if let Some(authorization) = authorization {
        let (scheme, value) = authorization.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => credentials.token = credentials.token.or(Some(Token::new(value.trim()))),
            "basic" => {
                let user = String::from_utf8(BASE64.decode(value.trim().as_bytes()).ok()?).ok()?;
                credentials.basic_auth = Some(Token::new(user));
            }
            _ => return None,
        }
    }
    Some(credentials)
}

struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect()
    }

    /// As Consul does, it goes by the first, and takes an empty one for none.
    fn take(&mut self, name: &str) -> Option<String> {
        self.take_all(name).into_iter().next().filter(|value| !value.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(target: &str, headers: &[(&'static str, &str)]) -> Option<ListRequest> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        list_request(&Method::GET, &target.parse().unwrap(), &headers, true)
    }

    #[test]
    fn only_passing_instances_and_the_list_of_services_are_damped() {
        let cases = [
            ("/v1/health/service/web?passing=1&stale=&wait=60000ms&index=7", Some("service web")),
            ("/v1/health/service/a%20b?passing&tag=y&tag=x&dc=eu", Some("service a b tag=x tag=y dc=eu")),
            ("/v1/health/connect/web?passing&filter=Service.Port==1", Some("connect service web filter=...")),
            ("/v1/catalog/services?dc=", Some("services")),
            ("/v1/health/service/web?passing&dc=nomad&ns=shop", Some("Nomad service web ns=shop")),
            ("/v1/health/service/web?dc=nomad", Some("Nomad service web status=passing,critical")),
            ("/v1/catalog/services?dc=nomad", Some("Nomad services")),
            ("/v1/health/service/web", None),
            ("/v1/health/service/web?passing=false", None),
            ("/v1/health/service/web?passing=maybe", None),
            ("/v1/health/service/web?passing&consistent", None),
            ("/v1/health/service/web?passing&index=x", None),
            ("/v1/health/service/web?passing&wait=x", None),
            ("/v1/health/service/?passing", None),
            ("/v1/catalog/service/web?passing", None),
        ];
        for (target, query) in cases {
            assert_eq!(read(target, &[]).map(|it| it.query.to_string()).as_deref(), query, "{target}");
        }
    }

    #[test]
    fn the_token_is_the_one_that_consul_would_go_by() {
        let token = |query: &str, headers: &[_]| {
            let request = read(&format!("/v1/catalog/services?{query}"), headers).unwrap();
            assert_eq!(request.query.to_string(), "services");
            request.credentials.token.map(|token| token.expose().to_owned())
        };
        let headers = [("x-consul-token", "header"), ("authorization", "Bearer bearer")];
        assert_eq!(token("token=query", &headers).unwrap(), "query");
        assert_eq!(token("token=", &headers).unwrap(), "header");
        assert_eq!(token("", &headers[1..]).unwrap(), "bearer");
        assert_eq!(token("", &[("authorization", "Basic YTpi")]), None);
    }
}
