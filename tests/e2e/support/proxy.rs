//! An HTTP proxy that breaks on request, in front of a real server, and a fake server made of the same parts.
//!
//! ```ignore
//! let proxy = Proxy::to(&consul.address);
//! let becalm = folder.becalm(["watch", "-t", "in.j2:out"]).env("CONSUL_HTTP_ADDR", &proxy.address).start();
//! proxy.set(Fault::Status(503));
//! proxy.until_faults(2);
//! proxy.set(Fault::None);
//! ```

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::becalm::until;

/// What happens to requests. A fault also strikes those that the server is holding, once it answers them.
#[derive(Clone, Default)]
pub enum Fault {
    #[default]
    None,
    /// The connection is reset with no answer.
    Reset,
    /// The request is never answered, even after the fault is over.
    Stall,
    /// The connection closes halfway through the body.
    Cut,
    /// The answer stops halfway through the body, and the connection stays open.
    Hang,
    /// The framing is right, but the second half of the body is noise.
    Garble,
    Status(u16),
    /// A 200 whose body never ends.
    Flood,
    /// The answer is changed before it is sent.
    Edit(Arc<Edit>),
}

type Edit = dyn Fn(&Request, &mut Answer) + Send + Sync;

impl Fault {
    pub fn edit(edit: impl Fn(&Request, &mut Answer) + Send + Sync + 'static) -> Self {
        Self::Edit(Arc::new(edit))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn is_blocking(&self) -> bool {
        self.target.contains("index=")
    }
}

#[derive(Default)]
pub struct Answer {
    /// Zero: never answer.
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn set(&mut self, status: u16, body: impl ToString) -> &mut Self {
        (self.status, self.body) = (status, body.to_string().into_bytes());
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    /// Replaces the header of this name, which is in lower case.
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        self.headers.retain(|header| header.0 != name);
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    fn head(&self) -> Vec<u8> {
        let headers = self.headers.iter().filter(|(name, _)| name != "content-length" && name != "connection");
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let framing = format!("connection: close\r\ncontent-length: {}\r\n", self.body.len());
        format!("HTTP/1.1 {} Status\r\n{headers}{framing}\r\n", self.status).into_bytes()
    }
}

pub struct Proxy {
    /// `127.0.0.1:PORT`.
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fault: Fault,
    /// How many requests the present fault has struck.
    struck: usize,
    requests: Vec<Request>,
    open: Vec<Weak<TcpStream>>,
    closed: bool,
}

impl Proxy {
    /// Passes everything to `server`, whatever host a request names. It takes CONNECT too, and tunnels without faults.
    pub fn to(server: &str) -> Self {
        Self::start(Some(server.to_owned()), Fault::None)
    }

    /// A server that answers as `answer` says. An answer that is left alone is never sent, like a blocked query's.
    pub fn fake(answer: impl Fn(&Request, &mut Answer) + Send + Sync + 'static) -> Self {
        Self::start(None, Fault::edit(answer))
    }

    fn start(server: Option<String>, fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { fault, ..State::default() }));
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().closed) {
                let (client, server, state) = (Arc::new(client), server.clone(), state.clone());
                state.lock().unwrap().open.push(Arc::downgrade(&client));
                // Either side may hang up at any time, which ends that connection and nothing else.
                thread::spawn(move || serve(&client, server.as_deref(), &state).ok());
            }
        });
        proxy
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        (state.fault, state.struck) = (fault, 0);
    }

    /// Closes every connection that is open now.
    pub fn hang_up(&self) {
        for client in self.state.lock().unwrap().open.drain(..).filter_map(|client| client.upgrade()) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Waits until the present fault has struck so many requests.
    #[track_caller]
    pub fn until_faults(&self, count: usize) {
        until(&format!("fault {count} of the proxy"), || self.state.lock().unwrap().struck >= count);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Waits until the latest request is a blocking query.
    #[track_caller]
    pub fn until_blocking(&self) {
        until("a blocking query", || self.state.lock().unwrap().requests.last().is_some_and(Request::is_blocking));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        self.hang_up();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(&self.address);
    }
}

fn serve(mut client: &TcpStream, server: Option<&str>, state: &Mutex<State>) -> io::Result<()> {
    let request = read_request(client)?;
    state.lock().unwrap().requests.push(request.clone());
    let fault = || state.lock().unwrap().fault.clone();
    let mut answer = Answer::default();
    let mut present = fault();
    if let Some(server) = server.filter(|_| !matches!(present, Fault::Reset | Fault::Stall | Fault::Status(_))) {
        let mut server = TcpStream::connect(server)?;
        if request.method == "CONNECT" {
            return tunnel(client, &server);
        }
        // An answer to HTTP/1.0 is never in chunks, and ends with the connection.
        let headers: String = request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{} {} HTTP/1.0\r\n{headers}\r\n", request.method, request.target);
        server.write_all(&[head.as_bytes(), &request.body].concat())?;
        server.peek(&mut [0])?;
        present = fault();
        if matches!(present, Fault::None) {
            return io::copy(&mut server, &mut client).map(drop);
        }
        let mut server = BufReader::new(server);
        let (line, headers) = read_head(&mut server)?;
        answer = Answer { status: line[1].parse().map_err(io::Error::other)?, headers, body: Vec::new() };
        server.read_to_end(&mut answer.body)?;
    }
    state.lock().unwrap().struck += 1;
    misbehave(client, &present, &request, answer)
}

fn misbehave(mut client: &TcpStream, fault: &Fault, request: &Request, mut answer: Answer) -> io::Result<()> {
    let half = answer.body.len() / 2;
    match fault {
        Fault::None | Fault::Cut | Fault::Hang => {}
        Fault::Reset => return socket2::SockRef::from(client).set_linger(Some(Duration::ZERO)),
        Fault::Stall => answer.status = 0,
        Fault::Garble => answer.body[half..].fill(0xfe),
        Fault::Status(status) => {
            answer = Answer { status: *status, headers: Vec::new(), body: b"proxy trouble".into() }
        }
        Fault::Flood => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            loop {
                client.write_all(&[b' '; 1 << 16])?;
            }
        }
        Fault::Edit(edit) => edit(request, &mut answer),
    }
    if answer.status != 0 {
        let sent = if matches!(fault, Fault::Cut | Fault::Hang) { half } else { answer.body.len() };
        client.write_all(&[&answer.head(), &answer.body[..sent]].concat())?;
    }
    if answer.status == 0 || matches!(fault, Fault::Hang) {
        io::copy(&mut client, &mut io::sink())?;
    }
    Ok(())
}

fn tunnel(mut client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let pipe = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope.spawn(|| pipe(server, client));
        pipe(client, server)
    })
}

fn read_request(client: &TcpStream) -> io::Result<Request> {
    let mut client = BufReader::new(client);
    let ([method, target], headers) = read_head(&mut client)?;
    let mut request = Request { method, target, headers, body: Vec::new() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    client.take(length).read_to_end(&mut request.body)?;
    Ok(request)
}

type Head = ([String; 2], Vec<(String, String)>);

/// The first two words of the first line, and the headers.
fn read_head(from: &mut impl BufRead) -> io::Result<Head> {
    let mut lines = from.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut words = first.split(' ').map(str::to_owned);
    let header =
        |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
    Ok(([(); 2].map(|()| words.next().unwrap_or_default()), lines.filter_map(header).collect()))
}
