//! An HTTP server on loopback, to stand in for a webhook or an OIDC issuer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use super::wait::wait_for;

#[derive(Clone, Debug)]
pub struct Received {
    /// The request line, and then the headers.
    pub head: Vec<String>,
    pub body: String,
    pub at: Instant,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct MockServer {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl MockServer {
    /// `answer` returns the status and any headers, as in `"429 Slow Down\r\nretry-after: 1"`, and the body.
    pub fn start(mut answer: impl FnMut(&Received) -> (&'static str, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&received);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let (head, body) = answer(&request);
                log.lock().unwrap().push(request);
                let length = body.len();
                _ = write!(
                    stream,
                    "HTTP/1.1 {head}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
                );
            }
        });
        Self { url, received }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// Waits for at least `count` requests, and returns all so far.
    #[track_caller]
    pub fn wait_received(&self, count: usize) -> Vec<Received> {
        wait_for(&format!("{count} requests"), || match self.received() {
            received if received.len() >= count => Ok(received),
            received => Err(format!("{received:?}")),
        })
    }
}

fn read_request(stream: &TcpStream) -> Received {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut request = Received { head, body: String::new(), at: Instant::now() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    _ = reader.take(length).read_to_string(&mut request.body);
    request
}
