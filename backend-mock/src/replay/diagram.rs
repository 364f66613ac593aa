//! A timeline as a Mermaid sequence diagram.

use std::fmt::{self, Write};

use super::{Row, RowKind};

/// A [`Row`] that displays as one line of a Mermaid sequence diagram, to follow [`Self::START`].
#[derive(Debug, Clone, Copy)]
pub struct Diagram<'a>(pub &'a Row);

impl Diagram<'_> {
    /// The lines before the first row.
    pub const START: &'static str = "sequenceDiagram
    participant P as Program
    participant V as Verbatim
    participant D as Device and network";
}

impl fmt::Display for Diagram<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Row { subject, kind, text, .. } = self.0;
        let arrow = match kind {
            RowKind::Call => "P->>V",
            RowKind::Action => "V->>D",
            RowKind::Result => "D-->>V",
            RowKind::Notice => "D-)V",
            RowKind::Event => "V-)P",
            RowKind::Traffic => "Note over V,D",
            RowKind::Note | RowKind::Divergence => "Note over P,D",
        };
        write!(f, "    {arrow}: ")?;
        let label = if *kind == RowKind::Divergence { "DIVERGENCE:" } else { subject };
        // Mermaid reads statements, comments, directives, HTML and formulas inside a message, and
        // a `wrap:` at its start. So all but the plainest characters go by their numbers.
        for character in format!("{label} {text}").trim().chars() {
            if character.is_ascii_alphanumeric() || " .,=/()_'".contains(character) {
                f.write_char(character)?;
            } else {
                write!(f, "#{};", u32::from(character))?;
            }
        }
        Ok(())
    }
}
