//! Checks a call's HTTP/2 headers, as "gRPC over HTTP2" specifies it.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use tonic::Status;

const TIMEOUT: &str = "grpc-timeout";
const ENCODING: &str = "grpc-encoding";
const ACCEPT_ENCODING: &str = "grpc-accept-encoding";
const MAX_TIMEOUT_DIGITS: usize = 8;

/// The options that a call sets in its headers.
pub struct CallOptions {
    pub timeout: Option<Duration>,
    /// Whether the call's messages may be compressed with gzip.
    pub is_gzip: bool,
}

impl CallOptions {
    /// Removes the encoding from `head`, since handlers get messages that are decompressed already.
    /// The error is the response to a request that is not run. A request that is not gRPC gets an
    /// HTTP error, since its client would take 200 for success.
    pub fn take(head: &mut Parts) -> Result<CallOptions, Response<()>> {
        if head.method != Method::POST {
            let status = Status::internal("this is the gRPC port, and a gRPC call is a POST");
            return Err(reject(status, StatusCode::METHOD_NOT_ALLOWED, &[("allow", "POST")]));
        }
        if !head.headers.get(CONTENT_TYPE).is_some_and(|it| is_grpc(it.as_bytes())) {
            let why = "this port takes only the content type application/grpc";
            let status = Status::invalid_argument(why);
            return Err(reject(status, StatusCode::UNSUPPORTED_MEDIA_TYPE, &[]));
        }
        let is_gzip = match head.headers.remove(ENCODING).as_ref().map(HeaderValue::as_bytes) {
            None | Some(b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => {
                let status =
                    Status::unimplemented("the only grpc-encoding that is supported is gzip");
                return Err(reject(status, StatusCode::OK, &[(ACCEPT_ENCODING, "identity,gzip")]));
            }
        };
        let timeout = head.headers.get(TIMEOUT).and_then(|it| parse_timeout(it.as_bytes()));
        if timeout.is_none() && head.headers.contains_key(TIMEOUT) {
            let why = "grpc-timeout is up to 8 digits and one of H, M, S, m, u and n";
            return Err(Status::internal(why).into_http());
        }
        Ok(CallOptions { timeout, is_gzip })
    }
}

fn reject(
    status: Status,
    code: StatusCode,
    headers: &[(&'static str, &'static str)],
) -> Response<()> {
    let mut response = status.into_http();
    *response.status_mut() = code;
    for (name, value) in headers {
        response.headers_mut().insert(*name, HeaderValue::from_static(value));
    }
    response
}

/// Other types that begin the same way, such as gRPC-Web's and `+json`, frame or encode differently.
fn is_grpc(content_type: &[u8]) -> bool {
    let essence = content_type.split(|it| *it == b';').next().unwrap_or_default().trim_ascii();
    let is = |name: &str| essence.eq_ignore_ascii_case(name.as_bytes());
    is("application/grpc") || is("application/grpc+proto")
}

fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    if digits.len() > MAX_TIMEOUT_DIGITS || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(match unit {
        b'H' => Duration::from_hours(count),
        b'M' => Duration::from_mins(count),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_up_to_eight_digits_and_a_unit() {
        let nanos = ["2H", "2M", "2S", "2m", "2u", "99999999n"]
            .map(|it| parse_timeout(it.as_bytes()).unwrap().as_nanos());
        assert_eq!(
            nanos,
            [7_200_000_000_000, 120_000_000_000, 2_000_000_000, 2_000_000, 2_000, 99_999_999]
        );
        for wrong in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789S"] {
            assert_eq!(parse_timeout(wrong.as_bytes()), None, "{wrong:?}");
        }
    }
}
