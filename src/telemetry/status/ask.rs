//! `status` and `why`: ask a running becalm.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::text;
use crate::config::Listen;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_RESPONSE: u64 = 256 << 20;

pub fn status(listen: &Listen, json: bool) -> Result<String, String> {
    get(listen, "/status", json, text::status)
}

pub fn why(listen: &Listen, generation: Option<u64>, json: bool) -> Result<String, String> {
    get(listen, &generation.map_or("/why".to_owned(), |number| format!("/why/{number}")), json, text::why)
}

fn get<T: DeserializeOwned>(listen: &Listen, path: &str, json: bool, show: fn(&T) -> String) -> Result<String, String> {
    let response = fetch(listen, path)
        .map_err(|error| format!("no becalm answers at {listen}: {error}. Was it started with --listen {listen}?"))?;
    let stranger = || format!("what answers at {listen} is not becalm");
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(length)) = head.parse(&response) else { return Err(stranger()) };
    let body = String::from_utf8_lossy(&response[length..]);
    if head.code == Some(404) && body.starts_with("generation ") {
        return Err(body.trim_end().to_owned());
    }
    let value = serde_json::from_str(&body).map_err(|_| stranger())?;
    Ok(if json { body.into_owned() } else { show(&value) })
}

fn fetch(listen: &Listen, path: &str) -> io::Result<Vec<u8>> {
    match listen {
        Listen::Unix(socket) => {
            let stream = UnixStream::connect(socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            exchange(stream, path)
        }
        Listen::Tcp(address) => {
            let connect =
                |earlier: io::Result<_>, address| earlier.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
            let stream = address.to_socket_addrs()?.fold(Err(io::ErrorKind::NotFound.into()), connect)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            exchange(stream, path)
        }
    }
}

fn exchange(mut stream: impl Read + Write, path: &str) -> io::Result<Vec<u8>> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = Vec::new();
    stream.take(MAX_RESPONSE).read_to_end(&mut response)?;
    Ok(response)
}
