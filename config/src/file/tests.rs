use std::time::Duration;

use super::*;

const CLEAN: &str = r#"# Réglages
[data]
dir = "/srv/données"

[limits]
batch_bytes = "1MiB"
groups = 4096

[topic]
cleanup.policy = "compact,delete"
retention.ms = "1d"
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tidelog.toml");
    std::fs::write(&path, bytes).unwrap();
    let mut settings = Settings::default();
    let prefix = format!("{}/", folder.path().display());
    settings.apply_file(&path).map_err(|error| error.to_string().replace(&prefix, ""))?;
    Ok(settings)
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn a_file_sets_what_it_names_and_nothing_else() {
    let mut expected = Settings::default();
    expected.data.dir = "/srv/données".into();
    expected.limits.batch_bytes = MIB;
    expected.limits.groups = 4096;
    expected.topic.defaults.insert("cleanup.policy".into(), "compact,delete".into());
    expected.topic.defaults.insert("retention.ms".into(), "86400000".into());
    assert_eq!(load(CLEAN), Ok(expected));
    assert_eq!(load(""), Ok(Settings::default()));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let marked = format!("\u{feff}{CLEAN}");
    let latin_comment = [b"# R\xe9glages\n", CLEAN.as_bytes()].concat();
    for (form, bytes) in [
        ("byte order mark", marked.clone().into_bytes()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into_bytes()),
        ("CR", CLEAN.replace('\n', "\r").into_bytes()),
        ("no last line end", CLEAN.trim_end().into()),
        ("stray blanks", CLEAN.replace('\n', " \t\n\n\t").into_bytes()),
        ("UTF-16 LE", utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&marked, u16::to_be_bytes)),
        ("Windows-1252 in a comment", latin_comment),
    ] {
        assert_eq!(load(bytes), load(CLEAN), "{form}");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_the_fix() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let error = load(utf16(CLEAN, order)).unwrap_err();
        assert!(
            error.starts_with("tidelog.toml:") && error.contains("save it as UTF-8"),
            "{error}"
        );
    }
}

#[test]
fn keys_and_values_take_any_of_tomls_forms() {
    let dotted = r#"
        data.dir = '/srv/données'
        "limits.batch_bytes" = 1_048_576
        limits = { groups = 0x1000 }
        [topic.cleanup]
        policy = ["compact", "delete"]
        [topic.retention]
        ms = 86400000
    "#;
    assert_eq!(load(dotted), load(CLEAN));
    let settings = load("shutdown.timeout = '1m 30s'\nretention.paused = 'TRUE'").unwrap();
    assert_eq!(settings.shutdown.timeout, Duration::from_secs(90));
    assert!(settings.retention.paused);
}

#[test]
fn an_error_gives_the_file_the_line_and_the_fix() {
    let cases: &[(&[u8], &str)] = &[
        (b"[grpc]\nlisen = 'localhost:1'", r#"did you mean "grpc.listen"?"#),
        (b"[topic]\nretention.ms = 'soon'", r#"topic.retention.ms cannot be "soon""#),
        (b"[data]\r\nlog.level = 'warn'", r#"did you mean "log.level"?"#),
        (b"\nshutdown.timeout = 10", "a duration needs a unit"),
        (b"\nlimits.batch_bytes = '2GiB'", "from 1KiB to 1GiB"),
        (b"\nlimits.groups = 1.5", "expected a whole number"),
        (b"\ngrpc.listen = 7470", "expected an IP address and a port"),
        (b"\nlog.level = ''", "expected one of error, warn, info"),
        (b"\nlog.level = 'info.'", "expected one of error, warn, info"),
        (b"\n```toml", "\"```toml\" is not TOML"),
        (b"\nlog.level = warn", "must be quoted"),
        (b"\nlimits.batch_bytes = 1MiB", "must be quoted"),
        ("\nlog.level = “warn”".as_bytes(), "use straight quotes"),
        ("\nlog.level\u{a0}= 'warn'".as_bytes(), "not a plain one"),
        (b"\ndata.dir = \"C:\\data\"", "single quotes"),
        (b"\ndata.dir = \"C:\\tidelog\"", "single quotes"),
        (b"\ndata.dir = '~/data'", "give the whole path"),
        (b"\ndata.dir = ['/a', '/b']", "expected one folder"),
        (b"\ndata.dir = '/srv/donn\xe9es'", "save the file as UTF-8"),
        (b"log.level = 'warn'\nlog.level = 'info'", "duplicate key"),
        (b"log.level = 'warn'\n'log.level' = 'info'", "already set on line 1"),
    ];
    for (bytes, advice) in cases {
        let error = load(bytes).unwrap_err();
        assert!(error.starts_with("tidelog.toml:2: ") && error.contains(advice), "{error}");
    }
}

#[test]
fn the_wrong_kind_of_file_is_refused_in_printable_words() {
    let error = load(b"\x7fELF\x02\x01\x1b[2J\xff").unwrap_err();
    assert!(error.contains("is not TOML") && !error.contains(char::is_control), "{error}");
    assert!(load(vec![b'\n'; 2 << 20]).unwrap_err().contains("over 1MiB"));
    assert!(load("a.".repeat(100_000) + "a = 1").is_err());
    assert!(load("a = ".to_owned() + &"[".repeat(100_000)).is_err());
}

#[test]
fn printed_settings_load_back() {
    let mut changed = load(CLEAN).unwrap();
    changed.set("groups.bookmark_ttl", "36h").unwrap();
    changed.set("grpc.listen", "[::1]:0").unwrap();
    changed.set("topic.min.cleanable.dirty.ratio", "1").unwrap();
    for dir in ["007", "1.50", "true", r#"C:\it's "here""#] {
        changed.set("data.dir", dir).unwrap();
        assert_eq!(load(changed.to_toml()).as_ref(), Ok(&changed));
    }
    assert_eq!(load(Settings::default().to_toml()), Ok(Settings::default()));
}
