//! CEL rules for fields that cannot change, each of which needs a rule for its value and one for its presence.
//!
//! They run on every write of a handoff, and the API server copies a spec's schema each time that a rule reads one
//! of its fields. So a value is compared on its own field, and the spec's rules read as few fields as they can.

use kube::core::Rule;

/// On a field: its value stays. The API server skips this when the field is added or removed.
pub fn same_value(message: &str) -> Rule {
    Rule::new("self == oldSelf").message(message)
}

/// As `same_value`, for a word that is read in any letter case.
pub fn same_word(message: &str) -> Rule {
    Rule::new("self == oldSelf || self.trim().lowerAscii() == oldSelf.trim().lowerAscii()").message(message)
}

/// On the spec: these fields are neither added nor removed.
pub fn same_presence(fields: &[&str], message: &str) -> Rule {
    let same: Vec<_> =
        fields.iter().map(|field| format!("has(self.{field}) == has(oldSelf.{field})")).collect();
    Rule::new(same.join(" && ")).message(message)
}
