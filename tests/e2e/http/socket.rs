//! Just enough of a WebSocket client to exchange messages with the broker.

use std::io::{ErrorKind, Read, Write};

use serde_json::Value;

use crate::harness::{Answer, Http};

pub const FINAL: u8 = 0x80;
pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const PING: u8 = 9;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

/// A client's frame. Its mask is all zeros, which leaves the payload as it is.
pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let len = match payload.len() {
        len @ ..126 => vec![MASKED | len as u8],
        len => [&[MASKED | 127][..], &(len as u64).to_be_bytes()].concat(),
    };
    [&[kind][..], &len, &[0; 4], payload].concat()
}

pub struct Socket(Answer);

impl Socket {
    #[track_caller]
    pub fn open(http: &Http, path: &str) -> Socket {
        let answer = (http.with("connection", "upgrade").with("upgrade", "websocket"))
            .with("sec-websocket-version", "13")
            .with("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
            .get(path);
        assert_eq!(answer.status, 101);
        Socket(answer)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.body.get_mut().write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn assert_closed(mut self) {
        let end = self.0.body.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }

    /// The next message, put together from its frames.
    pub fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        loop {
            let [kind, len] = self.take();
            let len = match len {
                126 => u16::from_be_bytes(self.take()).into(),
                127 => u64::from_be_bytes(self.take()),
                len => len.into(),
            };
            let mut payload = vec![0; len as usize];
            self.0.body.read_exact(&mut payload).unwrap();
            if kind & CONTROL == 0 {
                message.extend(payload);
                if kind & FINAL != 0 {
                    return serde_json::from_slice(&message).unwrap();
                }
            }
        }
    }

    fn take<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.body.read_exact(&mut bytes).unwrap();
        bytes
    }
}
