//! What is deleted with a group: its bookmarks, and the topics of its stream job.

use tidelog_client::{Admin, ErrorKind, Result};

use crate::report::human;

pub struct GroupContents {
    pub bookmarks: u64,
    pub topics: Vec<String>,
}

impl GroupContents {
    pub async fn of(admin: &Admin, group: &str) -> Result<GroupContents> {
        let topics = admin.job_topics(group).await?;
        let progress = match admin.describe_group(group).await {
            // A job's topics can outlive its group.
            Err(error) if error.kind() == ErrorKind::GroupNotFound && !topics.is_empty() => {
                Vec::new()
            }
            outcome => outcome?.progress,
        };
        let bookmarks = progress.iter().filter(|partition| partition.bookmark.is_some()).count();
        Ok(GroupContents { bookmarks: bookmarks as u64, topics })
    }
}

/// Such as `3 bookmarks`, or `3 bookmarks and the job's topics "a", "b"`.
pub fn in_words(bookmarks: u64, topics: &[String]) -> String {
    let bookmarks = human::count(bookmarks, "bookmark");
    if topics.is_empty() {
        bookmarks
    } else {
        format!("{bookmarks} and the job's {}", human::names("topic", topics))
    }
}
