//! Charges a connection for its requests as soon as their lengths are known.
//!
//! A [`FrameMeter`] follows the HTTP/2 frames and gRPC messages in the bytes that are read, before
//! `h2` sees them, and adds each message's cost to its stream in [`ConnectionCharges`]. Once a message
//! has arrived, its call takes the charge over through [`CallCharges`]. The meter only measures:
//! rejecting malformed frames is left to `h2`.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_proto::framing::PREFIX_LEN;

use crate::net::{MemoryPermit, PoolHandle, REQUEST_BYTES};

pub const PREFACE_LEN: usize = 24;
pub const HEADER_LEN: usize = 9;
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PADDED: u8 = 8;
/// The memory charged for a call before it has any message.
const CALL_BYTES: u64 = 4 << 10;
/// How many of a stream's unread messages are charged their whole [`cost`]. A call reads about this
/// many before it answers any. Further messages lie in its backlog, and are charged only their bytes.
const MAX_PREPAID: usize = 4096;
/// `h2` counts the overhead of DATA frames below this size against a budget.
const SMALL_FRAME_BYTES: usize = 256;
/// After this many small frames and new calls, reading pauses until `h2` has handed them over.
const MAX_FRAMES_BEFORE_PAUSE: usize = 1024;

/// What a message of this length is charged.
pub fn cost(len: u64) -> u64 {
    len + REQUEST_BYTES
}

/// The charges for the messages that each stream has announced and its call has not read yet.
#[derive(Clone)]
pub struct ConnectionCharges(Arc<Mutex<Streams>>);

struct Streams {
    memory: PoolHandle,
    max_message_bytes: u64,
    open: BTreeMap<u32, Stream>,
    last_opened: u32,
    last_accepted: u32,
    /// Small DATA frames and new calls since reading last paused.
    frames_since_pause: usize,
}

struct Stream {
    permit: MemoryPermit,
    prefix: Vec<u8>,
    /// How many bytes of the current message have yet to arrive.
    missing: u64,
    /// A message is over the limit. The call is about to fail, and until then bytes are charged as
    /// they arrive.
    is_too_large: bool,
    /// How many unread messages have been charged their whole [`cost`].
    prepaid: usize,
}

/// One call's part of the [`ConnectionCharges`]. Dropping it releases whatever the call has not read.
pub struct CallCharges {
    charges: ConnectionCharges,
    id: u32,
    pub max_message_bytes: u64,
}

pub struct FrameMeter {
    charges: ConnectionCharges,
    header: Vec<u8>,
    frame: Frame,
    /// Pays for the part of the current frame that no message's charge covers.
    frame_permit: MemoryPermit,
}

#[derive(Default)]
struct Frame {
    len: usize,
    missing: usize,
    /// The stream's id, if this is a DATA frame.
    stream: Option<u32>,
    /// The length of the padding, or `None` until the byte that gives it has arrived.
    padding: Option<usize>,
    /// Whether a message ends inside this frame. `h2` withholds that message until the frame ends.
    ends_a_message: bool,
}

impl ConnectionCharges {
    pub fn new(memory: PoolHandle, max_message_bytes: u64) -> ConnectionCharges {
        let open = BTreeMap::new();
        ConnectionCharges(Arc::new(Mutex::new(Streams {
            memory,
            max_message_bytes,
            open,
            last_opened: 0,
            last_accepted: 0,
            frames_since_pause: 0,
        })))
    }

    /// Lets reading go on. Returns true if it was paused.
    pub fn resume(&self) -> bool {
        let streams = &mut *self.0.lock();
        let was_paused = streams.frames_since_pause >= MAX_FRAMES_BEFORE_PAUSE;
        if was_paused {
            streams.frames_since_pause = 0;
        }
        was_paused
    }

    /// `h2` accepts streams in order, so it has refused any that it skipped, and those are released.
    pub fn accept(&self, id: u32) -> CallCharges {
        let streams = &mut *self.0.lock();
        let first_skipped = std::mem::replace(&mut streams.last_accepted, id) + 1;
        streams.open.extract_if(first_skipped..id.max(first_skipped), |_, _| true).for_each(drop);
        CallCharges { charges: self.clone(), id, max_message_bytes: streams.max_message_bytes }
    }
}

impl CallCharges {
    /// Takes over the charge for a message that has arrived.
    pub fn take(&self, len: u64) -> MemoryPermit {
        let streams = &mut *self.charges.0.lock();
        match streams.open.get_mut(&self.id) {
            Some(stream) if stream.prepaid > 0 => {
                stream.prepaid -= 1;
                stream.permit.split(cost(len))
            }
            Some(stream) => stream.permit.split(len + PREFIX_LEN as u64),
            None => streams.memory.charge(cost(len)),
        }
    }
}

impl Drop for CallCharges {
    fn drop(&mut self) {
        self.charges.0.lock().open.remove(&self.id);
    }
}

impl Stream {
    /// Charges the messages that begin in `data`. Returns true if a message ended there.
    fn follow(&mut self, mut data: &[u8], max_message_bytes: u64) -> bool {
        let mut has_ended = false;
        while !data.is_empty() && !self.is_too_large {
            if self.missing > 0 {
                self.missing -= take_up_to(&mut data, self.missing as usize).len() as u64;
            } else {
                self.prefix.extend(take_up_to(&mut data, PREFIX_LEN - self.prefix.len()));
                let [_, a, b, c, d] = self.prefix[..] else { break };
                let len = u32::from_be_bytes([a, b, c, d]).into();
                self.prefix.clear();
                self.is_too_large = len > max_message_bytes;
                if !self.is_too_large {
                    self.missing = len;
                    let is_prepaid = self.prepaid < MAX_PREPAID;
                    self.prepaid += usize::from(is_prepaid);
                    let charge = if is_prepaid { cost(len) } else { len + PREFIX_LEN as u64 };
                    self.permit.resize(self.permit.bytes() + charge);
                }
            }
            has_ended |= self.missing == 0;
        }
        self.permit.resize(self.permit.bytes() + data.len() as u64);
        has_ended
    }
}

impl FrameMeter {
    pub fn new(charges: ConnectionCharges) -> FrameMeter {
        let frame_permit = charges.0.lock().memory.charge(0);
        let preface = Frame { missing: PREFACE_LEN, ..Frame::default() };
        FrameMeter { charges, header: Vec::new(), frame: preface, frame_permit }
    }

    /// Whether reading has to wait for [`ConnectionCharges::resume`].
    pub fn is_paused(&self) -> bool {
        self.charges.0.lock().frames_since_pause >= MAX_FRAMES_BEFORE_PAUSE
    }

    /// How many bytes are still to come of a header that has begun.
    pub fn missing_of_header(&self) -> usize {
        (HEADER_LEN - self.header.len()) % HEADER_LEN
    }

    /// How many of the next bytes have been charged already.
    pub fn announced(&self) -> usize {
        self.frame.missing.max(self.missing_of_message(&self.charges.0.lock()) as usize)
    }

    /// Whether a message that has been charged cannot be completed without reading other bytes too,
    /// such as another stream's frame. Making those bytes wait for memory could deadlock.
    pub fn is_interleaved(&self) -> bool {
        let streams = self.charges.0.lock();
        let missing = self.missing_of_message(&streams);
        (self.frame.missing > 0 && self.frame.ends_a_message)
            || (1..self.frame.missing as u64).contains(&missing)
            || streams.open.iter().any(|(id, it)| it.missing > 0 && Some(*id) != self.frame.stream)
    }

    fn missing_of_message(&self, streams: &Streams) -> u64 {
        self.frame.stream.and_then(|id| streams.open.get(&id)).map_or(0, |stream| stream.missing)
    }

    /// Charges the connection's next bytes. If they end inside a frame that also began among them,
    /// returns where that frame began.
    pub fn follow(&mut self, bytes: &[u8]) -> Option<usize> {
        let charges = self.charges.clone();
        let (streams, mut rest, mut began_at) = (&mut *charges.0.lock(), bytes, None);
        while !rest.is_empty() {
            if self.frame.missing > 0 {
                self.frame.follow(take_up_to(&mut rest, self.frame.missing), streams);
                continue;
            }
            if self.header.is_empty() {
                began_at = Some(bytes.len() - rest.len());
            }
            self.header.extend(take_up_to(&mut rest, HEADER_LEN - self.header.len()));
            if let Ok(header) = self.header[..].try_into() {
                self.frame = Frame::begin(header, streams);
                self.header.clear();
            }
        }
        let Frame { len, missing, stream, .. } = self.frame;
        self.frame_permit.resize(match stream.and_then(|id| streams.open.get(&id)) {
            _ if missing == 0 => 0,
            Some(stream) => (missing as u64).saturating_sub(stream.missing),
            None => len as u64,
        });
        began_at.filter(|_| missing > 0 || !self.header.is_empty())
    }
}

impl Frame {
    fn begin([a, b, c, kind, flags, id @ ..]: [u8; HEADER_LEN], streams: &mut Streams) -> Frame {
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        let id = u32::from_be_bytes(id) & (u32::MAX >> 1);
        if kind == HEADERS && id > streams.last_opened {
            streams.last_opened = id;
            let permit = streams.memory.charge(CALL_BYTES);
            let stream =
                Stream { permit, prefix: Vec::new(), missing: 0, is_too_large: false, prepaid: 0 };
            streams.open.insert(id, stream);
        }
        if kind == HEADERS || (kind == DATA && len < SMALL_FRAME_BYTES) {
            streams.frames_since_pause += 1;
        }
        let (stream, padding) = ((kind == DATA).then_some(id), (flags & PADDED == 0).then_some(0));
        Frame { len, missing: len, stream, padding, ends_a_message: false }
    }

    fn follow(&mut self, payload: &[u8], streams: &mut Streams) {
        self.missing -= payload.len();
        let Some(stream) = self.stream.and_then(|id| streams.open.get_mut(&id)) else { return };
        let data = if self.padding.is_none() { &payload[1..] } else { payload };
        let padding = *self.padding.get_or_insert(payload[0].into());
        let len = (data.len() + self.missing).saturating_sub(padding).min(data.len());
        self.ends_a_message |= stream.follow(&data[..len], streams.max_message_bytes);
    }
}

/// Removes up to `len` bytes from the front of `bytes`, and returns them.
fn take_up_to<'a>(bytes: &mut &'a [u8], len: usize) -> &'a [u8] {
    bytes.split_off(..len.min(bytes.len())).expect("it is in range")
}
