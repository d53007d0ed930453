//! Zigzag variable-length integers, as records use them: seven bits a byte, lowest first.

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// How many bytes [`put`] writes for `value`.
#[inline]
pub fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Takes a number from the front of `input`, unless it is cut short or too long.
#[inline(always)]
pub fn take(input: &mut &[u8]) -> Option<i64> {
    // Nearly all lengths and deltas fit in two bytes.
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => take_long(input)?,
    };
    *input = rest;
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

#[inline]
fn take_long(mut input: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value, input));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_every_length_boundary_come_back() {
        let powers = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit) - 1]);
        for value in powers.chain([i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            put(&mut out, value);
            assert_eq!(out.len(), len(value));
            assert_eq!(take(&mut &out[..]), Some(value));
            assert_eq!(take(&mut &out[..out.len() - 1]), None);
        }
    }
}
