//! The client against scripted servers, for what real ones don't do on request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, timeout};

use super::transport::Transport;
use super::*;

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
/// Ends an answer after which the server hangs up.
const CLOSE: &str = "<close>";

/// Gives its answers in turn, a few bytes at a time, and then is silent.
struct Scripted {
    port: u16,
    /// Each request, with the number of its connection.
    requests: Arc<Mutex<Vec<(usize, String)>>>,
    _task: tokio::task::JoinHandle<()>,
}

impl Scripted {
    async fn start(answers: &[&str]) -> Self {
        Self::with(answers, None).await
    }

    async fn with(answers: &[&str], tls: Option<tokio_rustls::TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default());
        let (seen, mut answers) =
            (requests.clone(), answers.iter().rev().map(|text| text.to_string()).collect::<Vec<_>>());
        let task = tokio::spawn(async move {
            for number in 0.. {
                let stream = listener.accept().await.unwrap().0;
                stream.set_nodelay(true).unwrap();
                let mut io: Box<dyn Duplex> = match &tls {
                    Some(tls) => match tls.accept(stream).await {
                        Ok(stream) => Box::new(stream),
                        Err(_) => continue,
                    },
                    None => Box::new(stream),
                };
                let mut buffer = [0; 4096];
                while let Ok(size @ 1..) = io.read(&mut buffer).await {
                    seen.lock().push((number, String::from_utf8_lossy(&buffer[..size]).into_owned()));
                    let Some(answer) = answers.pop() else { continue };
                    for piece in answer.trim_end_matches(CLOSE).as_bytes().chunks(3) {
                        let _ = io.write_all(piece).await;
                        tokio::task::yield_now().await;
                    }
                    if answer.ends_with(CLOSE) {
                        break;
                    }
                }
            }
        });
        Self { port, requests, _task: task }
    }

    fn settings(&self) -> Connection {
        let address = Some(format!("127.0.0.1:{}", self.port));
        Connection { address, token: Some(Token::new("s3cret-token")), ..Connection::default() }
    }

    fn client(&self) -> Client {
        Client::new(Server::Vault, &self.settings()).unwrap()
    }

    fn request(&self, at: usize) -> (usize, String) {
        self.requests.lock()[at].clone()
    }
}

async fn get(client: &Client) -> Result<Bytes, Error> {
    client.send(&Request::get("/v1/x")).await.map(|response| response.body)
}

fn redirect(to: &str) -> String {
    format!("HTTP/1.1 307 Temporary Redirect\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n{CLOSE}")
}

#[tokio::test]
async fn every_framing_of_a_body_is_read_on_one_connection() {
    let chunked =
        "HTTP/1.1 200 OK\r\ntransfer-encoding: Chunked\r\n\r\n1;x=y\r\no\r\n1\r\nk\r\n0\r\nTrailer: 1\r\n\r\n";
    let interim = format!("HTTP/1.1 103 Early Hints\r\n\r\n{OK}");
    let server = Scripted::start(&[OK, chunked, &interim, "HTTP/1.0 200 OK\r\n\r\nok<close>"]).await;
    let client = server.client();
    for at in 0..4 {
        assert_eq!((get(&client).await.unwrap(), server.request(at).0), ("ok".into(), 0));
    }
}

#[tokio::test]
async fn a_broken_answer_is_an_error_of_its_kind() {
    for (answer, kind) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok<close>", ErrorKind::Cut),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n<close>", ErrorKind::Cut),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", ErrorKind::Garbled),
        ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", ErrorKind::Garbled),
        ("SSH-2.0-OpenSSH\r\n", ErrorKind::Garbled),
        ("HTTP/1.1 200 OK\r\n\r\nmore than ten bytes", ErrorKind::TooLarge),
    ] {
        let server = Scripted::start(&[answer]).await;
        let outcome = server.client().send(&Request::get("/").limit(10)).await;
        assert_eq!(outcome.err().map(|error| error.kind), Some(kind), "{answer}");
    }
}

#[tokio::test]
async fn a_query_that_is_never_answered_is_abandoned() {
    let (server, wait) = (Scripted::start(&[OK]).await, Duration::from_secs(60));
    let client = server.client();
    // The stopped clock would run ahead of a connection that is being made.
    get(&client).await.unwrap();
    tokio::time::pause();
    let started = Instant::now();
    let outcome = client.send(&Request::get("/").blocking(1, wait)).await;
    assert_eq!(outcome.err().map(|error| error.kind), Some(ErrorKind::Timeout));
    assert!((wait + wait / 16..wait + wait / 6).contains(&started.elapsed()));
}

#[tokio::test]
async fn only_a_plain_read_is_repeated_when_its_kept_connection_closes() {
    let blocking = Request::get("/").blocking(1, Duration::from_secs(60));
    for (request, repeated) in [(Request::get("/"), true), (Request::new(Method::PUT, "/"), false), (blocking, false)] {
        let server = Scripted::start(&[OK, CLOSE, OK]).await;
        let client = server.client();
        get(&client).await.unwrap();
        assert_eq!(client.send(&request).await.is_ok(), repeated);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_on_the_same_host_with_the_method_body_and_token() {
    let active = Scripted::start(&[OK]).await;
    let standby = Scripted::start(&[&redirect(&format!("http://127.0.0.1:{}/v1/y?a=b", active.port))]).await;
    let request = Request::new(Method::PUT, "/v1/x").json(&serde_json::json!([1]));
    assert_eq!(standby.client().send(&request).await.unwrap().body, "ok");
    let (_, sent) = active.request(0);
    assert!(
        sent.starts_with("PUT /v1/y?a=b ") && sent.contains("x-vault-token: s3cret-token") && sent.ends_with("[1]")
    );
}

#[tokio::test]
async fn a_redirect_to_another_host_is_not_followed() {
    let other = Scripted::start(&[OK]).await;
    let standby = Scripted::start(&[&redirect(&format!("http://localhost:{}/", other.port))]).await;
    assert!(get(&standby.client()).await.unwrap_err().to_string().contains("not given the token"));
    assert!(other.requests.lock().is_empty());
}

#[tokio::test]
async fn a_token_that_the_server_quotes_is_struck_from_its_complaint() {
    let server = Scripted::start(&["HTTP/1.0 403 No\r\n\r\ntoken s3cret-token is unknown<close>"]).await;
    let response = server.client().send(&Request::get("/")).await.unwrap();
    assert_eq!(response.complaint(), "403 Forbidden: token (token) is unknown");
}

#[tokio::test]
async fn a_token_file_is_reread_and_never_becomes_more_headers() {
    let (server, folder) = (Scripted::start(&[OK; 3]).await, tempfile::tempdir().unwrap());
    let path = folder.path().join("token");
    let settings = Connection { token_file: Some(path.clone()), ..server.settings() };
    let client = Client::new(Server::Nomad, &settings).unwrap();
    assert!(get(&client).await.unwrap_err().to_string().contains("no such file"));
    for (at, (text, token)) in [("\u{feff}one\r\n", "one"), ("", "one"), (" two\n", "two")].into_iter().enumerate() {
        std::fs::write(&path, text).unwrap();
        get(&client).await.unwrap();
        assert!(server.request(at).1.contains(&format!("x-nomad-token: {token}\r\n")));
    }
    std::fs::write(&path, "one\r\nx-other: two").unwrap();
    let fresh = Client::new(Server::Nomad, &settings).unwrap();
    assert!(get(&fresh).await.unwrap_err().to_string().ends_with("token: it has several lines"));
    std::fs::write(&path, "one\rx-other: two").unwrap();
    assert_eq!(get(&client).await.unwrap_err().to_string(), "the value for x-nomad-token holds a control character");
}

/// For a server whose own certificate is marked as a CA, and that certificate.
fn self_signed_config(last_year: i32) -> (rustls::ServerConfig, String) {
    let (mut params, key) =
        (rcgen::CertificateParams::new(["vault.test".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crypto::provider()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key);
    (config.unwrap(), certificate.pem())
}

async fn self_signed(last_year: i32) -> (Scripted, String) {
    let (config, pem) = self_signed_config(last_year);
    (Scripted::with(&[OK; 2], Some(Arc::new(config).into())).await, pem)
}

async fn get_securely(server: &Scripted, ca_pem: &str, name: &str, skip_verify: bool) -> Result<Bytes, String> {
    let (ca_pem, server_name) = (Some(ca_pem.to_owned()), Some(name.to_owned()));
    let tls = crate::config::Tls { enabled: true, ca_pem, server_name, skip_verify, ..Default::default() };
    get(&Client::new(Server::Vault, &Connection { tls, ..server.settings() })?).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_self_signed_certificate_marked_as_a_ca_passes_only_if_trusted_in_date_and_for_the_name() {
    let ((server, pem), (expired, expired_pem)) = (self_signed(2200).await, self_signed(2001).await);
    assert_eq!(get_securely(&server, &pem, "vault.test", false).await.unwrap(), "ok");
    assert!(get_securely(&server, &pem, "other.test", false).await.unwrap_err().contains("other.test"));
    assert!(get_securely(&server, &expired_pem, "vault.test", false).await.unwrap_err().contains("trusted CA"));
    assert!(get_securely(&expired, &expired_pem, "vault.test", false).await.unwrap_err().contains("expired"));
    assert_eq!(get_securely(&expired, &pem, "other.test", true).await.unwrap(), "ok");
}

#[test]
fn tls_files_are_read_only_when_tls_is_used() {
    let tls = crate::config::Tls { ca_file: Some("/nonexistent/ca.pem".into()), ..Default::default() };
    let client = |address: &str| {
        Client::new(
            Server::Consul,
            &Connection { address: Some(address.into()), tls: tls.clone(), ..Default::default() },
        )
    };
    assert!(client("http://consul.test").is_ok());
    assert!(client("https://consul.test").err().unwrap().contains("/nonexistent/ca.pem: no such file"));
}

#[tokio::test]
async fn a_name_connects_though_its_first_addresses_are_silent() {
    let server = Scripted::start(&[OK]).await;
    let addresses = [2, 3, 4, 1].map(|last| std::net::SocketAddr::from(([127, 0, 0, last], server.port)));
    // A listener whose queue is full drops what comes next without a word.
    let mut silent = Vec::new();
    for address in &addresses[..3] {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(*address).unwrap();
        silent.push((socket.listen(0).unwrap(), TcpStream::connect(address).await.unwrap()));
        assert!(timeout(Duration::from_millis(50), TcpStream::connect(address)).await.is_err());
    }
    let settings = Connection { address: Some(format!("localhost:{}", server.port)), ..Connection::default() };
    let client = Client::new(Server::Vault, &settings).unwrap();
    let Transport { route, tls, channels, .. } = client.endpoint.transport();
    let builder = route.builder(tls.config(true)).unwrap().resolve_to_addrs("localhost", &addresses);
    let channel = channels.lock().adopt(builder.build().unwrap());
    channel::Channels::put_back(channels, channel);
    assert_eq!(get(&client).await.unwrap(), "ok");
}

/// Reverse proxies allow about 100 requests on a connection, where Consul allows 250.
#[tokio::test]
async fn blocking_queries_past_the_stream_limit_move_to_another_connection() {
    const QUERIES: usize = 150;
    let (mut config, pem) = self_signed_config(2200);
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (acceptor, names) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), Arc::<Mutex<Vec<_>>>::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, asked_for) = (Some(format!("https://{}", listener.local_addr().unwrap())), names.clone());
    // No blocking query is answered until all have arrived.
    let all = Arc::new(tokio::sync::Barrier::new(QUERIES));
    let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let all = all.clone();
        async move {
            if request.uri().query().is_some() {
                all.wait().await;
            }
            Ok::<_, http::Error>(http::Response::new(String::new()))
        }
    });
    tokio::spawn(async move {
        while let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
            asked_for.lock().push(stream.get_ref().1.server_name().unwrap().to_owned());
            let mut server = hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
            let io = hyper_util::rt::TokioIo::new(stream);
            tokio::spawn(server.max_concurrent_streams(100).serve_connection(io, service.clone()));
        }
    });
    let tls = crate::config::Tls { ca_pem: Some(pem), server_name: Some("vault.test".into()), ..Default::default() };
    let client = Client::new(Server::Consul, &Connection { address, tls, ..Connection::default() }).unwrap();
    get(&client).await.unwrap();
    let mut queries = tokio::task::JoinSet::new();
    for client in vec![client.clone(); QUERIES] {
        let request = Request::get("/").blocking(1, Duration::from_secs(20));
        queries.spawn(async move { client.send(&request).await.map(|response| response.status) });
    }
    assert_eq!(queries.join_all().await.into_iter().find(|outcome| *outcome != Ok(200)), None);
    assert_eq!((client.requests_per_connection(), names.lock().clone()), (100, vec!["vault.test".to_owned(); 2]));
}
