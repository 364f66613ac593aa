//! Macros that declare C items and, for the layout test, list what each declaration assumes.

/// Declares C structures.
///
/// A `whole` one is allocated by us, so its size must match. Of a `prefix` we read only the first
/// fields, through the library's pointer. `= "a.b"` gives a field's path in C where that differs.
/// A field whose name starts with `_` only takes up room.
macro_rules! structures {
    ($($(#[$meta:meta])* $extent:ident $name:ident {
        $($field:ident: $type:ty $(= $path:literal)?,)*
    })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub(crate) struct $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are integers, raw pointers and optional function
                    // pointers, for all of which zero is valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(super) const STRUCTURES: &[super::layout::Structure] = &[$(super::layout::Structure {
            name: stringify!($name),
            extent: stringify!($extent),
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(super::layout::Field {
                names: &[$($path,)? stringify!($field)],
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*],
        },)*];
    };
}

/// Declares C constants.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)*)*];
    };
}

/// Declares a table of the functions of one shared library, and how to fill it.
macro_rules! functions {
    ($(#[$meta:meta])* $table:ident from $file:literal {
        $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*
    }) => {
        $(#[$meta])*
        #[derive(Debug)]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub(super) fn load() -> Result<Self, super::LoadError> {
                let library = super::library::Library::open($file)?;
                Ok(Self {
                    // SAFETY: the layout test holds this signature against the header's.
                    $($name: unsafe { library.function(stringify!($name)) }?,)*
                })
            }
        }

        #[cfg(test)]
        pub(super) const FUNCTIONS: &[super::layout::Function] = &[$(super::layout::Function {
            name: stringify!($name),
            arguments: &[$(stringify!($argument)),*],
            result: concat!($(stringify!($result))?),
        },)*];
    };
}
