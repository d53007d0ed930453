//! What differs on a terminal: questions are asked, and control characters are escaped.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use super::*;

/// A command on a pseudo-terminal.
struct Terminal {
    process: Process,
    keyboard: File,
    output: mpsc::Receiver<u8>,
    screen: Vec<u8>,
}

impl Terminal {
    fn run(command: Command) -> Terminal {
        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let path = pty::ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = || rustix::fs::open(&path, flags, Mode::empty()).unwrap();
        let mut command = command.into_std();
        let child = command.stdin(device()).stdout(device()).stderr(device()).spawn().unwrap();
        let (keyboard, (shown, output)) = (master.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            io::BufReader::new(master).bytes().map_while(Result::ok).try_for_each(|b| shown.send(b))
        });
        Terminal { process: Process(child), keyboard, output, screen: Vec::new() }
    }

    /// Waits until `text` is on the screen, and returns all that is.
    #[track_caller]
    fn shows(&mut self, text: &str) -> String {
        eventually(&format!("the terminal shows {text:?}"), || {
            self.screen.extend(self.output.try_iter());
            let screen = String::from_utf8_lossy(&self.screen);
            screen.contains(text).then(|| screen.into_owned())
        })
    }

    /// Types `keys` at the question, and returns the exit status.
    #[track_caller]
    fn answer(mut self, keys: &str) -> Option<i32> {
        self.shows("[y/N]");
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.process.wait().0
    }
}

#[test]
fn only_a_yes_goes_ahead() {
    let broker = broker_with_digits(1);
    for keys in ["\n", "n\n", "yesterday\n", "\x04"] {
        assert_eq!(Terminal::run(broker.sh("topic delete t")).answer(keys), Some(1), "{keys:?}");
    }
    let mut terminal = Terminal::run(broker.sh("topic delete t"));
    terminal.shows(r#"This will delete topic "t", with 10 records."#);
    assert_eq!(terminal.answer("Y\n"), Some(0));
    assert_eq!(broker.json("topic list"), json!([]));
}

#[test]
fn a_trim_spares_records_that_arrive_during_the_question() {
    let broker = broker_with_digits(2);
    let mut terminal = Terminal::run(broker.sh("topic trim t --before end"));
    terminal.shows("delete 20 records");
    broker.put_numbers("t", 1, 10..12);
    assert_eq!(terminal.answer("yes\n"), Some(0));
    assert_eq!(broker.ok("consume t -e"), lines(10..12));
}

#[test]
fn records_are_escaped_on_a_terminal_and_nowhere_else() {
    let broker = Broker::start();
    broker.ok("topic create t");
    let text = "\x1b[2J\u{9b}é\n";
    broker
        .put("t", [json!({"key": text, "value": text, "headers": [{"key": text, "value": text}]})]);
    assert_eq!(broker.ok("consume t -e"), format!("{text}\n"));

    let shown = r"\x1b[2J\u{9b}é\n";
    let screen = Terminal::run(broker.sh(r"consume t -e -f %k\t%v\t%h.")).shows(".");
    assert_eq!(screen, format!("{shown}\t{shown}\t{shown}={shown}."));
    let screen = Terminal::run(broker.sh("consume t -e --json")).shows("\r\n");
    assert!(!screen.trim_end().contains(char::is_control), "{screen:?}");
    assert_eq!(serde_json::from_str::<Value>(&screen).unwrap()["value"], text);
}

#[test]
fn a_usage_error_does_not_pass_an_argument_to_the_terminal() {
    let command = crate::harness::tidelog(&["consume", "t", "-o", "\x1b]0;title\x07"]);
    let screen = Terminal::run(command).shows("a position is");
    assert!(!screen.contains("\x1b]"), "{screen:?}");
}
