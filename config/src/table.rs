//! The macros that declare the broker's and the topics' settings. One row of a table gives a setting
//! its struct field, its default, and an [`Entry`] that parses and prints it.

use crate::SettingError;

/// Parses and prints one field of the settings struct `S`.
pub(crate) struct Entry<S> {
    pub key: &'static str,
    pub parse: fn(&mut S, &str) -> Result<(), String>,
    pub print: fn(&S) -> String,
    pub print_for_kafka: fn(&S) -> String,
}

impl<S> Entry<S> {
    pub fn find<'a>(table: &'a [Entry<S>], key: &str) -> Option<&'a Entry<S>> {
        table.iter().find(|entry| entry.key == key)
    }

    pub fn set(&self, settings: &mut S, value: &str) -> Result<(), SettingError> {
        (self.parse)(settings, value.trim())
            .map_err(|reason| SettingError::invalid(self.key, value, reason))
    }
}

/// The [`Entry`] that reads and prints a field as a [`Kind`](crate::kind::Kind).
macro_rules! entry {
    ($key:expr, $($field:ident).+, $kind:expr) => {
        Entry {
            key: $key,
            parse: |s, text| $kind.parse(text).map(|value| s.$($field).+ = value),
            print: |s| $kind.print(&s.$($field).+),
            print_for_kafka: |s| $kind.print_for_kafka(&s.$($field).+),
        }
    };
}

/// Declares `Settings`, a struct for each of its sections, their defaults, and `TABLE`.
///
/// A row is `name: Type = default, kind;`. A field after `+` is not itself a setting.
macro_rules! settings {
    ($(
        $(#[$section_doc:meta])*
        $section:ident: $Section:ident {
            $($(#[$doc:meta])* $name:ident: $Type:ty = $default:expr, $kind:expr;)+
        }
        $(+ { $(#[$extra_doc:meta])* $extra:ident: $Extra:ty })?
    )+) => {
        /// A broker's settings. The setting `a.b` is the field `a.b`.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$section_doc])* pub $section: $Section,)+
        }

        $(
            $(#[$section_doc])*
            #[derive(Clone, Debug, PartialEq)]
            #[non_exhaustive]
            pub struct $Section {
                $($(#[$doc])* pub $name: $Type,)+
                $($(#[$extra_doc])* pub $extra: $Extra,)?
            }

            impl Default for $Section {
                fn default() -> $Section {
                    $Section { $($name: $default,)+ $($extra: <$Extra>::default(),)? }
                }
            }
        )+

        pub(crate) const TABLE: &[Entry<Settings>] = &[$($(
            entry!(concat!(stringify!($section), ".", stringify!($name)), $section.$name, $kind),
        )+)+];
    };
}

/// Declares `TopicSettings`, its defaults, and `TABLE`.
///
/// A row is `"key" => field: Type = default, kind;`. A setting that spans several fields lists
/// them after the rows, with an [`Entry`] of its own.
macro_rules! topic_settings {
    (
        $($(#[$doc:meta])* $key:literal => $name:ident: $Type:ty = $default:expr, $kind:expr;)+
        + $spanning:ident { $($(#[$part_doc:meta])* $part:ident: $Part:ty = $initial:expr;)+ }
    ) => {
        /// The settings in force on a topic.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct TopicSettings {
            $($(#[$doc])* pub $name: $Type,)+
            $($(#[$part_doc])* pub $part: $Part,)+
        }

        impl Default for TopicSettings {
            fn default() -> TopicSettings {
                TopicSettings { $($name: $default,)+ $($part: $initial,)+ }
            }
        }

        pub(crate) const TABLE: &[Entry<TopicSettings>] =
            &[$spanning, $(entry!($key, $name, $kind),)+];
    };
}

pub(crate) use {entry, settings, topic_settings};
