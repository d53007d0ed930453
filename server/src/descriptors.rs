//! Shares the process's file descriptors between logs and connections, so that no number of
//! connections can keep a log from opening its files.

use tidelog_config::Settings;

/// Lowers `limits.open_files` and `limits.connections` until they fit in `descriptors`.
pub fn fit_limits(settings: &mut Settings, descriptors: usize) {
    let limits = &mut settings.limits;
    // The reserve is for the listeners, the journal, the checkpoint, the audit log, and files that
    // are open only briefly.
    let reserve = (descriptors / 8).clamp(24, 256);
    let open_files = limits.open_files.min(descriptors / 4).max(1);
    // `open_files` counts twice, because as many files again can stay open while they wait for a
    // sync.
    let left = descriptors.saturating_sub(2 * open_files + reserve);
    let connections = limits.connections.min(left).max(1);
    if connections < limits.connections {
        tracing::warn!(
            "limits.connections is lowered to {connections}, because the process may open only \
             {descriptors} files; raise that with `ulimit -n`"
        );
    }
    (limits.open_files, limits.connections) = (open_files, connections);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_lowered_only_as_far_as_they_must_be() {
        for (descriptors, expected) in [
            (usize::MAX, (4096, 10_000)),
            (65_536, (4096, 10_000)),
            (10_240, (2560, 4864)),
            (256, (64, 96)),
            (0, (1, 1)),
        ] {
            let mut settings = Settings::default();
            fit_limits(&mut settings, descriptors);
            assert_eq!((settings.limits.open_files, settings.limits.connections), expected);
        }
    }
}
