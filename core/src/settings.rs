//! The boilerplate of a builder.

/// Declares a struct whose fields have defaults, with a `const fn new` and a `Default` that give them.
macro_rules! settings {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* $vis:vis $field:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* $vis $field: $type,)*
        }

        impl $name {
            /// The defaults, which every setter names.
            pub const fn new() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    };
}

/// Makes a `const` method of each line, which takes `self` and gives it back with those fields set.
macro_rules! setters {
    ($($(#[$meta:meta])* $name:ident($($arg:ident: $type:ty),*) => $($field:ident = $value:expr),*;)*) => {$(
        $(#[$meta])*
        pub const fn $name(mut self, $($arg: $type),*) -> Self {
            $(self.$field = $value;)*
            self
        }
    )*};
}

pub(crate) use {setters, settings};
