//! `Debug` for the public types that hold secrets or closures.

/// Implements `Debug` with only the listed fields: `brief_debug!(Job, group: options.group)`.
macro_rules! brief_debug {
    ($name:ident $(<$param:ident>)? $(, $label:ident: $($path:tt).+)*) => {
        impl$(<$param>)? std::fmt::Debug for $name$(<$param>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($label), &self.$($path).+))*
                    .finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use brief_debug;
