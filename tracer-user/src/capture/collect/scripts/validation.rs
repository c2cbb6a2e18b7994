//! Accepts an operand only if it has the form of a script, jar, module or class name.
//!
//! This uses no option table, so it also rejects what a wrong entry in a table lets through.

use super::options::{Operand, OperandKind};

const SCRIPT_EXTENSIONS: &[&str] = &[
    "py", "pyc", "pyw", "pyz", "pex", "js", "cjs", "mjs", "ts", "cts", "mts", "jsx", "tsx", "rb",
    "ru", "pl", "cgi", "php", "phar", "sh", "bash", "zsh", "ksh", "jar", "war", "java",
];

/// The name to show for `operand`, without its directory or Java module.
pub fn extract_name(Operand { text, kind, index }: Operand<'_>) -> Option<&str> {
    match kind {
        OperandKind::File => extract_file_name(text, index),
        OperandKind::PythonModule => is_dotted_name(text, "_-").then_some(text),
        OperandKind::JavaClass if text.ends_with(".java") => extract_file_name(text, index),
        OperandKind::JavaClass => extract_class_name(text),
        OperandKind::JavaModule => match text.split_once('/') {
            Some((module, class)) if is_dotted_name(module, "_") => extract_class_name(class),
            _ => is_dotted_name(text, "_").then_some(text),
        },
    }
}

fn consists_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|character| character.is_alphanumeric() || punctuation.contains(character))
}

fn is_dotted_name(text: &str, punctuation: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && consists_of(part, punctuation)
    })
}

/// The launcher accepts `/` for `.`. A class outside any package must be capitalized.
fn extract_class_name(text: &str) -> Option<&str> {
    let is_conventional =
        text.contains(['.', '/']) || !text.starts_with(|first: char| first.is_lowercase());
    (is_conventional && is_dotted_name(&text.replace('/', "."), "_$"))
        .then(|| super::strip_directory(text))
}

fn extract_file_name(path: &str, index: usize) -> Option<&str> {
    let is_first_argument = index == 0;
    // Python and Node can run a directory.
    let path = if is_first_argument { path.trim_end_matches('/') } else { path };
    let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
    let has_script_extension =
        name.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension));
    let is_anchored = ["/", "./", "../"].iter().any(|prefix| path.starts_with(prefix));
    let is_in_lowercase_directory =
        !directory.is_empty() && !directory.contains(char::is_uppercase);
    // After an option, a plain word may be that option's value, and base64 may contain `/`.
    let is_path =
        has_script_extension || is_first_argument || is_anchored || is_in_lowercase_directory;
    // Inline code can end in what looks like a file name.
    let directory_punctuation =
        if is_anchored && has_script_extension { "/._-+@~ " } else { "/._-+@~" };
    let is_descriptor = ["/dev/fd/", "/dev/stdin", "/proc/"].iter().any(|it| path.starts_with(it));
    let is_valid = is_path
        && !is_descriptor
        && !path.starts_with(['-', '+', '@'])
        && consists_of(directory, directory_punctuation)
        && consists_of(name, "._-+")
        && name.trim_start_matches(['.', '_']).starts_with(char::is_alphanumeric);
    is_valid.then_some(name)
}
