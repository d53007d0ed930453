//! The annotated file and the manual name every setting, with its real default, and no other.

use std::fs;
use std::path::Path;

use tidelog_config::Settings;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn the_annotated_file_has_every_setting_at_its_default() {
    // A setting follows its `#` directly, and prose after a space.
    let annotated = read("tidelog.toml");
    let documented: Vec<&str> = annotated
        .lines()
        .map(|line| line.strip_prefix('#').unwrap_or(line))
        .filter(|line| !line.is_empty() && !line.starts_with(' '))
        .collect();

    let printed = Settings::default().to_toml().replace("# ", "");
    let actual: Vec<&str> = printed.lines().filter(|line| !line.is_empty()).collect();
    assert_eq!(documented, actual);
}

#[test]
fn the_annotated_file_changes_nothing_as_it_is() {
    let mut settings = Settings::default();
    settings.apply_file(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tidelog.toml")).unwrap();
    assert_eq!(settings, Settings::default());
}

#[test]
fn the_manual_has_every_setting_with_its_default() {
    let manual = read("../docs/settings.md");
    let documented: Vec<&str> = manual
        .split("| Setting | Default | Meaning |\n|---|---|---|\n")
        .skip(1)
        .flat_map(|table| table.lines().take_while(|line| line.starts_with('|')))
        .collect();

    let settings = Settings::default().list();
    for (row, setting) in documented.iter().zip(&settings) {
        let name = if setting.implied { &setting.key["topic.".len()..] } else { &setting.key };
        let expected = format!("| `{name}` | `{}` |", setting.value);
        assert!(row.starts_with(&expected), "expected {expected} but found {row}");
    }
    assert_eq!(documented.len(), settings.len());
}
