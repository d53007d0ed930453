//! One request on a connection of its own. HTTP/1.0 spares the tests a decoder for chunks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Broker, DEADLINE};

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    headers: String,
}

/// A reply whose head has been read.
pub struct Answer {
    pub status: u16,
    head: Vec<String>,
    pub body: BufReader<TcpStream>,
}

impl Http {
    #[track_caller]
    pub fn of(broker: &Broker) -> Http {
        Http { address: broker.http_address().expect("it serves HTTP"), headers: String::new() }
    }

    pub fn with(&self, name: &str, value: &str) -> Http {
        Http { address: self.address, headers: format!("{}{name}: {value}\r\n", self.headers) }
    }

    pub fn with_password(&self, user: &str, password: &str) -> Http {
        self.with(
            "authorization",
            &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl ToString) -> Answer {
        self.send("POST", path, &body.to_string())
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        let (mut socket, headers) = (TcpStream::connect(self.address).unwrap(), &self.headers);
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let version = if headers.contains("upgrade") { "1.1" } else { "1.0" };
        let length = if headers.contains("content-length") {
            String::new()
        } else {
            format!("content-length: {}\r\n", body.len())
        };
        socket
            .write_all(
                format!("{method} {path} HTTP/{version}\r\n{headers}{length}\r\n{body}").as_bytes(),
            )
            .unwrap();
        let mut body = BufReader::new(socket);
        let head: Vec<_> =
            (&mut body).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        Answer { status: head[0].split(' ').nth(1).unwrap().parse().unwrap(), head, body }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn text(self) -> String {
        let len = self.header("content-length").map_or(u64::MAX, |it| it.parse().unwrap());
        std::io::read_to_string(self.body.take(len)).unwrap()
    }

    /// Asserts that it is a success.
    #[track_caller]
    pub fn json(self) -> Value {
        let (status, text) = (self.status, self.text());
        assert!((200..300).contains(&status), "{status}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Asserts its status, and returns the error's message.
    #[track_caller]
    pub fn failure(self, status: u16) -> String {
        let (actual, text) = (self.status, self.text());
        assert_eq!(actual, status, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["error"]["message"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The name, id and data of a stream's next event, unless it has ended.
    #[track_caller]
    pub fn event(&mut self) -> Option<(String, String, Value)> {
        loop {
            let lines: Vec<_> = (&mut self.body)
                .lines()
                .map(Result::unwrap)
                .take_while(|it| !it.is_empty())
                .collect();
            let field =
                |name| lines.iter().find_map(|it| it.strip_prefix(name)).unwrap_or_default();
            if lines.first()? != ":" {
                return Some((
                    field("event: ").into(),
                    field("id: ").into(),
                    field("data: ").parse().unwrap(),
                ));
            }
        }
    }
}
