//! One blocking connection, which checks that each reply is the next one due and decodes whole.

use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::{Shutdown, SocketAddr, TcpStream};

use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::*;
use crate::harness::DEADLINE;

pub const CLIENT_ID: &str = "tester";

pub struct Client {
    socket: TcpStream,
    last_id: i32,
}

/// A request whose reply has not been read.
pub struct Pending<R> {
    id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl<R> Pending<R> {
    /// A request that the test has written itself, to be answered in this version.
    pub fn new(id: i32, version: i16) -> Pending<R> {
        Pending { id, version, request: PhantomData }
    }
}

impl Client {
    #[track_caller]
    pub fn of(broker: &Broker) -> Client {
        Client::to(broker.kafka_address().expect("it serves Kafka clients"))
    }

    #[track_caller]
    pub fn to(address: SocketAddr) -> Client {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Client { socket, last_id: 0 }
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Asks in the newest version.
    #[track_caller]
    pub fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.ask_in(R::VERSIONS.max, request)
    }

    #[track_caller]
    pub fn ask_in<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send_in(version, request);
        self.receive(pending)
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) -> Pending<R> {
        self.send_in(R::VERSIONS.max, request)
    }

    #[track_caller]
    pub fn send_in<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.last_id += 1;
        self.write(&frame(self.last_id, version, request));
        Pending::new(self.last_id, version)
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn stop_writing(&mut self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, Pending { id, version, .. }: Pending<R>) -> R::Response {
        let mut len = [0; 4];
        self.socket.read_exact(&mut len).expect("a reply comes");
        let mut reply = vec![0; u32::from_be_bytes(len) as usize];
        self.socket.read_exact(&mut reply).unwrap();
        let mut reply = Bytes::from(reply);
        let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, id, "the reply is to another request");
        let response = R::Response::decode(&mut reply, version).unwrap();
        assert!(reply.is_empty(), "{} bytes follow the reply", reply.len());
        response
    }

    /// Whether it closes the connection instead of replying.
    pub fn is_closed(&self) -> bool {
        matches!(
            self.socket.peek(&mut [0]).map_err(|it| it.kind()),
            Ok(0) | Err(ErrorKind::ConnectionReset)
        )
    }

    /// Logs in with PLAIN.
    #[track_caller]
    pub fn log_in(&mut self, user: &str, password: &str) -> Result<(), Code> {
        outcome(
            self.ask(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code,
        )?;
        let request = SaslAuthenticateRequest::default()
            .with_auth_bytes(format!("\0{user}\0{password}").into());
        outcome(self.ask(&request).error_code)
    }

    /// Waits for the broker to close the connection, with nothing more said.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        let read = self.socket.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "it is open: {read:?}");
    }
}

/// A request as it goes on the wire.
#[track_caller]
pub fn frame<R: Request>(id: i32, version: i16, request: &R) -> Vec<u8> {
    let mut body = Vec::new();
    request.encode(&mut body, version).unwrap();
    frame_of::<R>(id, version, &body)
}

/// The same around any body.
pub fn frame_of<R: Request>(id: i32, version: i16, body: &[u8]) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some(text(CLIENT_ID)));
    let mut bytes = Vec::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    bytes.extend(body);
    with_length(&bytes)
}

pub fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
