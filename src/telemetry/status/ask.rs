//! Requests to a running becalm.

use serde::de::DeserializeOwned;

use super::text;
use crate::client::{Client, Request, Response};
use crate::config::{Connection, Listen};
use crate::model::Server;

const MAX_RESPONSE: usize = 256 << 20;

pub fn status(listen: &Listen, json: bool) -> Result<String, String> {
    get(listen, Request::get("/status"), json, text::status)
}

pub fn why(listen: &Listen, generation: Option<u64>, json: bool) -> Result<String, String> {
    let request = generation.iter().fold(Request::get("/why"), |why, number| why.segment(&number.to_string()));
    get(listen, request, json, text::why)
}

fn get<T: DeserializeOwned>(
    listen: &Listen,
    request: Request,
    json: bool,
    show: fn(&T) -> String,
) -> Result<String, String> {
    let response = call(listen, request).map_err(|error| format!("{error}. Was it started with --listen {listen}?"))?;
    let body = String::from_utf8_lossy(&response.body);
    if response.status == 404 && body.starts_with("generation ") {
        return Err(body.trim_end().to_owned());
    }
    let value = response.json().map_err(|_| format!("what answers at {listen} is not becalm"))?;
    Ok(if json { body.into_owned() } else { show(&value) })
}

/// Sends a request of any method, and waits for the answer, whatever its status. Call it outside a runtime.
pub fn call(listen: &Listen, request: Request) -> Result<Response, String> {
    let address = Some(match listen {
        Listen::Unix(socket) => format!("unix://{}", socket.display()),
        Listen::Tcp(address) => address.clone(),
    });
    let client = Client::new(Server::Local, &Connection { address, ..Connection::default() })?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    let answer = runtime.block_on(client.send(&request.limit(MAX_RESPONSE)));
    answer.map_err(|error| {
        let cause = error.to_string();
        format!("no becalm answers at {listen}: {}", cause.rsplit(": ").next().unwrap_or_default())
    })
}
