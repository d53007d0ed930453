//! What goes when a group is deleted or reset: its bookmarks, and the topics of its stream job.

use tidelog_client::{Admin, ErrorKind, Result};

use crate::report::human;

pub struct Belongings {
    pub bookmarks: u64,
    pub topics: Vec<String>,
}

impl Belongings {
    pub async fn of(admin: &Admin, group: &str) -> Result<Belongings> {
        let topics = admin.job_topics(group).await?;
        let progress =
            unless_gone(admin.describe_group(group).await.map(|it| it.progress), &topics)?;
        let bookmarks = progress.iter().filter(|partition| partition.bookmark.is_some()).count();
        Ok(Belongings { bookmarks: bookmarks as u64, topics })
    }

    /// The group goes first, which is refused while its job runs. If the rest is cut short, the job
    /// refuses the state that is left, and this can be done again.
    pub async fn delete(self, admin: &Admin, group: &str) -> Result<Belongings> {
        let bookmarks = unless_gone(admin.delete_group(group, &[]).await, &self.topics)?;
        for topic in &self.topics {
            admin.delete_topic(topic).await?;
        }
        Ok(Belongings { bookmarks, ..self })
    }
}

/// A job's topics can outlive its group.
fn unless_gone<T: Default>(outcome: Result<T>, topics: &[String]) -> Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::GroupNotFound && !topics.is_empty() => {
            Ok(T::default())
        }
        outcome => outcome,
    }
}

/// Such as `3 bookmarks`, or `3 bookmarks and the job's topics "a", "b"`.
pub fn in_words(bookmarks: u64, topics: &[String]) -> String {
    let (bookmarks, topics) =
        (human::count(bookmarks, "bookmark"), Vec::from_iter(topics.iter().map(|it| &**it)));
    if topics.is_empty() {
        bookmarks
    } else {
        format!("{bookmarks} and the job's {}", human::names("topic", &topics))
    }
}
