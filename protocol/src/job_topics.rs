//! The names of the topics in which a stream job keeps its state: `GROUP.STEP` and a suffix.
//!
//! The client makes these topics, and the broker deletes them with their group.

/// Ends the name of the topic that carries records to a step's shards.
pub const SHUFFLE_SUFFIX: &str = ".stream-shuffle";
/// Ends the name of a step's changelog.
pub const STATE_SUFFIX: &str = ".stream-state";

/// The group of the job that this topic belongs to, if it belongs to one.
pub fn group_of(topic: &str) -> Option<&str> {
    let rest = topic.strip_suffix(SHUFFLE_SUFFIX).or_else(|| topic.strip_suffix(STATE_SUFFIX))?;
    rest.rsplit_once('.').map(|(group, _step)| group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_belongs_to_one_group_even_if_names_have_dots() {
        assert_eq!(group_of("a.b.hourly.stream-state"), Some("a.b"));
        assert_eq!(group_of("a.hourly.stream-shuffle"), Some("a"));
        assert_eq!(group_of("a.hourly.state"), None);
        assert_eq!(group_of("a.stream-state"), None);
    }
}
