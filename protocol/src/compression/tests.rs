use lz4_flex::frame::BlockMode;

use super::*;

const LIMIT: usize = 1 << 20;

fn compressed(codec: Compression, data: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    codec.compress(None, data, &mut out);
    out
}

/// Text of several blocks, which higher levels shrink further.
fn text() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words = ["tide", "log", "broker", "segment", "offset", "key"];
    (0..40_000).flat_map(|_| random.choice(words).unwrap().bytes()).collect()
}

fn lz4_frame(frame: FrameInfo, data: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn is_portable(codec: Compression, packed: &[u8], data: &[u8]) -> bool {
    let decompressed = codec.decompress(packed, LIMIT).unwrap();
    assert!(decompressed.records == data, "{codec} gives other bytes");
    decompressed.is_portable
}

#[test]
fn every_codec_stops_exactly_at_the_limit() {
    let data = vec![7; 100_000];
    for codec in Compression::ALL {
        let packed = compressed(codec, &data);
        assert_eq!(codec.decompress(&packed, data.len()).unwrap().records, data);
        let error = codec.decompress(&packed, data.len() - 1).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::TooLarge { limit: 99_999, .. }), "{codec}");
    }
}

#[test]
fn the_limit_covers_all_of_gzips_members() {
    let members = compressed(Compression::Gzip, b"tide").repeat(3);
    let error = Compression::Gzip.decompress(&members, 11).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TooLarge { limit: 11, .. }), "{error}");
}

#[test]
fn a_higher_level_gives_fewer_bytes_that_are_still_portable() {
    let data = text();
    for (codec, levels) in
        [(Compression::Gzip, [1, 9]), (Compression::Lz4, [9, 12]), (Compression::Zstd, [-5, 9])]
    {
        let [low, high] = levels.map(|level| {
            let mut packed = Vec::new();
            codec.compress(Some(level), &data, &mut packed);
            assert!(is_portable(codec, &packed, &data), "{codec} at {level}");
            packed.len()
        });
        assert!(high < low, "{codec}: {high} bytes, against {low}");
    }
}

#[test]
fn the_forms_that_kafkas_clients_write_are_portable() {
    let data = text();
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true);
    for (codec, packed) in [
        (Compression::Snappy, snap::raw::Encoder::new().compress_vec(&data).unwrap()),
        (Compression::Lz4, lz4_frame(checked.content_size(Some(data.len() as u64)), &data)),
        (Compression::Zstd, zstd::encode_all(&data[..], 0).unwrap()),
    ] {
        assert!(is_portable(codec, &packed, &data), "{codec}");
    }
}

#[test]
fn other_forms_are_read_but_are_not_portable() {
    let data = text();
    let halves = |codec| {
        let (first, second) = data.split_at(1000);
        [compressed(codec, first), compressed(codec, second)].concat()
    };
    let (lz4, zstd) = (compressed(Compression::Lz4, &data), compressed(Compression::Zstd, &data));
    let linked = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked);
    let skippable_frame = b"\x50\x2a\x4d\x18\0\0\0\0";
    let mut other_version = compressed(Compression::Snappy, &data);
    other_version[11] = 2;
    for (index, (codec, packed)) in [
        (Compression::Lz4, lz4_frame(linked, &data)),
        (Compression::Lz4, lz4[..lz4.len() - 4].to_vec()),
        (Compression::Lz4, [&lz4[..], b"more"].concat()),
        (Compression::Gzip, halves(Compression::Gzip)),
        (Compression::Zstd, halves(Compression::Zstd)),
        (Compression::Zstd, [&skippable_frame[..], &zstd].concat()),
        (Compression::Snappy, other_version),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(!is_portable(codec, &packed, &data), "form {index}");
    }
}
