//! Removes from a frame what is neither a function name nor a file name. A runtime names code by any string
//! that it is given: a `data:` URL with the source, a URL with a token, or a regular expression.

use crate::recording::{Frame, Name};

/// Replaces a file name that is, or may be, source code.
const INLINE_CODE: &str = "<inline>";
const REGULAR_EXPRESSION: &str = "[regular expression]";
/// URL schemes whose body is the code itself.
const INLINE_SCHEMES: [&str; 2] = ["data", "javascript"];

pub fn redact_frame(frame: Frame) -> Frame {
    let file = frame.file.as_ref().map(|file| redact_file(file.raw()).into());
    let function = redact_function(frame.function.raw()).map_or(frame.function, Name::from);
    Frame { function, file, ..frame }
}

/// Splits `text` into a URL scheme and the text after its colon.
pub fn split_scheme(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(scheme, _)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(is_scheme_character)
    })
}

fn is_scheme_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+-.".contains(character)
}

fn is_inline_scheme(scheme: &str) -> bool {
    INLINE_SCHEMES.iter().any(|inline| scheme.eq_ignore_ascii_case(inline))
}

fn redact_file(file: &str) -> String {
    extract_path(file.trim_start()).unwrap_or_else(|| INLINE_CODE.into())
}

/// Returns `file` without credentials, query and fragment, or `None` if it does not have the form of a path.
fn extract_path(file: &str) -> Option<String> {
    if find_inline_url(file).is_some() {
        return None;
    }
    let file = file.split('?').next()?;
    // Outside a URL, a directory may have a `#`, as in `C#/Main.cs`.
    let is_url = split_scheme(file).is_some();
    let start = if is_url { 0 } else { file.rfind('/').unwrap_or(0) };
    let file = file[start..].find('#').map_or(file, |index| &file[..start + index]);
    let Some((scheme, rest)) = file.split_once("://") else {
        return is_path(file).then(|| file.into());
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next()?;
    // A port that is no number is the start of a password with an unescaped delimiter.
    let port = host.rsplit(']').next()?.split_once(':').map_or("0", |(_, port)| port);
    port.parse::<u16>().ok()?;
    // `;` starts a path parameter, such as a session ID.
    let path = path.split(';').next()?;
    let origin = format!("{scheme}://{host}");
    (is_path(&origin) && is_path(path))
        .then(|| format!("{}{path}", if origin == "file://" { "" } else { &origin }))
}

fn is_path(text: &str) -> bool {
    let consists_of = |text: &str, punctuation: &str| {
        text.chars().all(|character| {
            punctuation.contains(character)
                || character.is_ascii_alphanumeric()
                || !(character.is_ascii() || character.is_control())
        })
    };
    let has_extension = text.rsplit_once('.').is_some_and(|(_, extension)| {
        (1..=5).contains(&extension.len()) && consists_of(extension, "")
    });
    if let Some(module) = text.strip_prefix("<frozen ") {
        consists_of(module, "_.>")
    } else if text.starts_with('/') && has_extension {
        consists_of(text, "_-./:@+~$%#<>[] (),&'!=")
    } else if text.starts_with('/') || has_extension {
        consists_of(text, "_-./:@+~$%#<>[] ")
    } else {
        consists_of(text, "_-./:@+~$%<>[]")
    }
}

/// Returns the index of a URL in `text` that has one of [`INLINE_SCHEMES`].
fn find_inline_url(text: &str) -> Option<usize> {
    text.match_indices(':').find_map(|(colon, _)| {
        let start = text[..colon].trim_end_matches(|it: char| it.is_alphanumeric() || it == '_');
        let body = &text[colon + 1..];
        // `data::load` is a path in C++ and Rust, and `data:12` is a file with a line.
        let is_url = !body.starts_with(|next: char| next == ':' || next.is_ascii_digit());
        (is_url && is_inline_scheme(&text[start.len()..colon])).then_some(start.len())
    })
}

/// Returns `None` if `function` needs no change. Many perf maps have the file inside the function's name.
fn redact_function(function: &str) -> Option<String> {
    if ["RegExp:", "RegExp.<", "RegExp.>", "RegExp < ", "RegExp > "]
        .iter()
        .any(|tag| function.starts_with(tag))
    {
        return Some(REGULAR_EXPRESSION.into());
    }
    let url = function
        .find("://")
        .map(|colon| function[..colon].trim_end_matches(is_scheme_character).len());
    // In Ruby's `empty?@set.rb`, the `?` is part of the name.
    let query = function.match_indices('?').map(|(index, _)| index).find(|&index| {
        function[index + 1..].starts_with(|next: char| next.is_alphanumeric() || next == '_')
    });
    let end = query.into_iter().chain(function.find(char::is_control)).min();
    let file_start = url.into_iter().chain(find_inline_url(function)).min();
    match file_start.filter(|&start| end.is_none_or(|end| start < end)) {
        Some(start) => Some(format!("{}{}", &function[..start], redact_file(&function[start..]))),
        None => end.map(|end| function[..end].into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_unchanged() {
        for file in [
            "/srv/my app/(shop)/[id]/page.js",
            "/src/C#/Main.cs",
            "/srv/data/données.py",
            "my script.py",
            "Poller.java",
            "node:internal/main/run_main_module",
            "<frozen importlib._bootstrap>",
            "<string>",
            "[eval]-wrapper",
            "evalmachine.<anonymous>",
            "github.com/prometheus/procfs@v0.9.0/fs.go",
            "https://[::1]:8080/a.js",
        ] {
            assert_eq!(redact_file(file), file);
        }
    }

    #[test]
    fn file_loses_code_credentials_query_and_fragment() {
        for (file, expected) in [
            ("data:text/javascript,SECRET", INLINE_CODE),
            (" DATA:text/javascript;base64,SECRET/a.js", INLINE_CODE),
            ("blob:data:SECRET", INLINE_CODE),
            ("token = 'SECRET'", INLINE_CODE),
            ("import SECRET", INLINE_CODE),
            ("/* SECRET */ a.b", INLINE_CODE),
            ("<lambda: SECRET>", INLINE_CODE),
            ("a\nSECRET.py", INLINE_CODE),
            ("https://user:SECRET/x@host/a.js", INLINE_CODE),
            ("https://user:SECRET@host:8/a.js;id=SECRET", "https://host:8/a.js"),
            ("file:///a.mjs#SECRET/b", "/a.mjs"),
            ("/a.js?key=SECRET/b.js", "/a.js"),
            ("a.py#SECRET", "a.py"),
        ] {
            assert_eq!(redact_file(file), expected, "{file}");
        }
    }

    #[test]
    fn function_is_changed_only_if_it_embeds_code_or_a_url() {
        for (function, expected) in [
            ("app::data::load<(char)1>", None),
            ("metadata:read", None),
            ("empty?@/lib/set.rb:3", None),
            ("RegExp.prototype.exec", None),
            ("RegExp.< src: 'SECRET' flags: ''", Some(REGULAR_EXPRESSION)),
            ("RegExp:SECRET", Some(REGULAR_EXPRESSION)),
            ("py::poll:data:text/plain,SECRET", Some("py::poll:<inline>")),
            ("poll https://user:SECRET@host/a.js?SECRET", Some("poll https://host/a.js")),
            ("poll /a.js?key=SECRET", Some("poll /a.js")),
        ] {
            assert_eq!(redact_function(function).as_deref(), expected, "{function}");
        }
    }

    #[test]
    fn query_is_removed_after_any_prefix() {
        for prefix in crate::os::fuzz::copies_of("é https://u:p@[::1]:80/a b.js".as_bytes()) {
            let name = Name::from(format!("{}?key=SECRET", String::from_utf8_lossy(&prefix)));
            let frame = Frame { function: name.clone(), file: Some(name), ..Frame::default() };
            let redacted = format!("{:?}", redact_frame(frame));
            assert!(!redacted.contains("SECRET"), "{redacted}");
        }
    }
}
