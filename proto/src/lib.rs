//! Tidelog's gRPC API: the code generated from the `.proto` files, and the one place where its
//! messages are mapped to the types of `tidelog-protocol`.

mod access;
mod error;
#[doc(hidden)]
pub mod framing;
mod position;

pub use error::{from_status, to_status};

/// The package `tidelog.v1`.
#[allow(missing_docs, reason = "the generator leaves its own helper items undocumented")]
pub mod v1 {
    tonic::include_proto!("tidelog.v1");
}

/// The encoded `FileDescriptorSet` of the API, with its comments, as reflection serves it.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[cfg(test)]
mod tests {
    #[test]
    fn every_message_field_and_call_has_a_comment() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tidelog/v1");
        let mut checked = 0;
        for file in std::fs::read_dir(folder).unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            let lines: Vec<_> = text.lines().map(str::trim).collect();
            for pair in lines.windows(2) {
                let exempt = ["//", "}", "syntax", "package", "import"];
                if !pair[1].is_empty() && !exempt.iter().any(|word| pair[1].starts_with(word)) {
                    assert!(pair[0].starts_with("//"), "no comment on `{}`", pair[1]);
                    checked += 1;
                }
            }
        }
        assert!(checked > 0);
    }
}
