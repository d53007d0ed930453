//! Just enough of a WebSocket client to read what the broker sends.

use std::io::Read;

use serde_json::Value;

use crate::harness::{Answer, Http};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;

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
