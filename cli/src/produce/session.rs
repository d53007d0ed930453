//! Carries records from the reading thread to the producer, and accounts for them at the end.

use std::io;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;
use tidelog_client::{Producer, Tally};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::Args;
use super::progress::Progress;
use crate::exit;
use crate::input::{self, Chunk, Format, Source};
use crate::report::human;

/// How far reading may run ahead of sending, in chunks of about 1 MiB or one line.
const CHUNKS_AHEAD: usize = 2;
/// How long the broker has to answer after a signal.
const GRACE: Duration = Duration::from_secs(10);
/// `timeout` and other wrappers deliver one signal twice, so a second counts only after this.
const DEBOUNCE: Duration = Duration::from_millis(500);

/// What the reading thread sends. Its last message is the end, or an error.
type Message = Result<Option<Chunk>, input::Error>;

enum Ending {
    InputEnded,
    Interrupted,
}

struct Session<'a> {
    args: &'a Args,
    producer: &'a Producer,
    progress: Progress,
    /// The line on which the last record that the producer took begins.
    last_line: u64,
}

pub async fn run(source: Source, format: Format, args: &Args, producer: &Producer) -> Result<()> {
    let (name, is_file) = (source.name.clone(), source.size.is_some());
    let (stop, impatience) = (Signals::listen()?, Signals::listen()?);
    let mut session = Session { args, producer, progress: Progress::start(&source), last_line: 0 };
    let messages = session.start_reading(source, format)?;

    let work = async {
        let ending = session.forward(messages, stop).await;
        producer.flush().await.map(|()| ending).map_err(anyhow::Error::from)
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = impatience.run_out() => Err(anyhow!("gave up waiting for the broker to answer")),
    };
    let last_line = session.last_line;
    drop(session);

    let (topic, tally) = (&args.topic, producer.tally());
    let stored = format!("stored {} in topic {topic:?}", human::count(tally.stored, "record"));
    match outcome {
        Err(error) => bail!("{error:#}\n{stored}{}", not_stored(tally)),
        Ok(Err(error)) => bail!("{name}, {error:#}\n{stored} before that line, and none after it"),
        Ok(Ok(Ending::InputEnded)) => exit::note(stored),
        // Ctrl-C is how a live pipe ends, but a file is left half done.
        Ok(Ok(Ending::Interrupted)) if !is_file => {
            exit::note(format_args!("interrupted; {stored}"))
        }
        Ok(Ok(Ending::Interrupted)) => {
            bail!(
                "interrupted after line {last_line} of {name}\n{stored}, and none after that line"
            )
        }
    }
    Ok(())
}

/// What became of the other records that had been read when the broker failed.
fn not_stored(tally: Tally) -> String {
    let mut text = String::new();
    if tally.unknown + tally.pending > 0 {
        text += &format!("; {} more may have been stored", tally.unknown + tally.pending);
    }
    text + "; the rest of the input was not"
}

impl Session<'_> {
    /// The thread is never joined, since nothing can wake it from a read of a silent pipe.
    fn start_reading(&self, source: Source, format: Format) -> Result<mpsc::Receiver<Message>> {
        let (sender, messages) = mpsc::channel(CHUNKS_AHEAD);
        let (input, options) = (self.progress.watch(source.file), self.args.input.clone());
        let read = move || {
            let send = |message| sender.blocking_send(message).ok().context("sending has stopped");
            let outcome = input::read(input, format, &options, |chunk| send(Ok(Some(chunk))));
            let _ = send(outcome.map(|()| None));
        };
        let thread = std::thread::Builder::new().name("input".to_owned());
        thread.spawn(read).context("cannot start a thread to read the input")?;
        Ok(messages)
    }

    /// Hands the producer every record up to the end of the input, a signal or a failure.
    async fn forward(
        &mut self,
        mut messages: mpsc::Receiver<Message>,
        mut stop: Signals,
    ) -> Result<Ending> {
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                () = stop.next(), if !is_stopping => {
                    // What has been read already still arrives.
                    messages.close();
                    is_stopping = true;
                }
                message = messages.recv() => match message.transpose()? {
                    Some(Some(chunk)) => self.send(&chunk).await?,
                    Some(None) => return Ok(Ending::InputEnded),
                    None if is_stopping => return Ok(Ending::Interrupted),
                    None => panic!("the reading thread has died"),
                },
                // While the input pauses, a refusal must not go unnoticed.
                Err(error) = self.settle() => return Err(error.into()),
            }
        }
    }

    async fn send(&mut self, chunk: &Chunk) -> Result<()> {
        for warning in &chunk.warnings {
            self.progress.note(format_args!("warning: {warning}"));
        }
        let (now, mut headers) = (SystemTime::now().into(), Vec::new());
        for (line, record) in chunk.records() {
            let record = self.args.template.fill(&self.args.topic, record, now, &mut headers);
            self.producer.send(record).await.with_context(|| format!("line {line}"))?;
            self.last_line = line;
        }
        self.progress.set_stored(self.producer.tally().stored);
        Ok(())
    }

    async fn settle(&self) -> tidelog_client::Result<()> {
        self.producer.flush().await?;
        self.progress.set_stored(self.producer.tally().stored);
        Ok(())
    }
}

/// Ctrl-C and SIGTERM. Every listener hears every signal.
struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> Result<Signals> {
        let listen = || Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
        listen().map(Signals).map_err(|error: io::Error| anyhow!("cannot catch signals: {error}"))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Completes at a second signal, or [`GRACE`] after the first.
    async fn run_out(mut self) {
        self.next().await;
        tokio::time::sleep(DEBOUNCE).await;
        while self.next().now_or_never().is_some() {}
        let _ = tokio::time::timeout(GRACE - DEBOUNCE, self.next()).await;
    }
}
