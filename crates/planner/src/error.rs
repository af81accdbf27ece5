//! Why a spec is refused.

/// Why a spec is refused. A path such as `$.spec.rules[0].period` points at the offending value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    /// The text is not JSON.
    #[error("the spec is not valid JSON: {0}")]
    Syntax(String),
    /// A value is wrong or missing, or a field is unknown.
    #[error("invalid spec at {path}: {cause}")]
    Invalid {
        /// Where the value is.
        path: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The spec or a template is of a type that the planner does not have.
    #[error("type {name:?} at {path} is not supported; expected {supported}")]
    Unsupported {
        /// Where the type is named.
        path: String,
        /// The type that was given.
        name: String,
        /// The types that can stand there.
        supported: &'static str,
    },
}

impl SpecError {
    /// Puts another path, if `place` finds one for this one, in its stead.
    pub(crate) fn moved(self, place: impl FnOnce(&str) -> Option<String>) -> SpecError {
        match self {
            SpecError::Invalid { path, cause } => {
                let cause = format!("{}: {cause}", path.rsplit('.').next().unwrap_or_default());
                SpecError::Invalid { path: place(&path).unwrap_or(path), cause }
            }
            other => other,
        }
    }
}
