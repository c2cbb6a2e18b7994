//! Parses an interpreter's options to find the argument that identifies its entry point.
//!
//! Only known options are skipped. Inline code, standard input and unknown options give `None`.

use std::{iter::Zip, ops::RangeFrom, slice::Iter};

use ShortOption::{AttachedValue, EntryPoint, Flag, NextValue, Unsupported, Value};

/// How the interpreter uses an [`Operand`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperandKind {
    File,
    PythonModule,
    JavaClass,
    JavaModule,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand<'a> {
    pub text: &'a str,
    pub kind: OperandKind,
    /// The index of its argument, not counting `argv[0]`.
    pub index: usize,
}

/// The meaning of one letter in a cluster such as `-euo`.
enum ShortOption {
    Flag,
    /// Its value is the rest of the cluster or, if that is empty, the next argument.
    Value,
    /// Its value is the rest of the cluster, even if that is empty.
    AttachedValue,
    /// Its value is the next argument, and the cluster continues.
    NextValue,
    /// Like `Value`, and the value is the operand.
    EntryPoint(OperandKind),
    Unsupported,
}

/// The options of an interpreter with getopt-like syntax. Lists are of space-separated globs.
struct Syntax {
    /// Takes a letter and the rest of its cluster.
    classify_letter: fn(char, &str) -> ShortOption,
    /// Long options that are complete in one argument.
    long_flags: &'static str,
    /// Long options whose value is the next argument.
    long_value_options: &'static str,
    /// Long options that match `long_flags`, but after which no operand is a script.
    scriptless_options: &'static str,
    /// Arguments after which the script follows.
    terminators: &'static [&'static str],
    cluster_prefixes: &'static [char],
}

const DEFAULT: Syntax = Syntax {
    classify_letter: |_, _| Unsupported,
    long_flags: "",
    long_value_options: "",
    scriptless_options: "",
    terminators: &["--"],
    cluster_prefixes: &['-'],
};

const PYTHON: Syntax = Syntax {
    classify_letter: |letter, _| match letter {
        'W' | 'X' => Value,
        'm' => EntryPoint(OperandKind::PythonModule),
        _ if "bBdEiIOPqRsSuvx".contains(letter) => Flag,
        _ => Unsupported,
    },
    long_value_options: "--check-hash-based-pycs",
    ..DEFAULT
};

const NODE: Syntax = Syntax {
    classify_letter: |letter, rest| match (letter, rest) {
        ('r' | 'C', "") => Value,
        _ => Unsupported,
    },
    long_flags: "--*=* --no-* --abort-on-uncaught-exception --allow-addons --allow-child-process \
        --allow-net --allow-worker --cpu-prof --enable-source-maps --experimental-strip-types \
        --experimental-vm-modules --expose-gc --heap-prof --inspect --inspect-brk --inspect-wait \
        --interpreted-frames-native-stack --jitless --openssl-legacy-provider --perf-basic-prof \
        --perf-basic-prof-only-functions --permission --preserve-symlinks --trace-deprecation \
        --trace-uncaught --trace-warnings --use-env-proxy --use-openssl-ca --use-system-ca --watch",
    long_value_options: "--conditions --disable-warning --env-file --env-file-if-exists \
        --experimental-loader --import --loader --require --title --unhandled-rejections",
    // `--no-print CODE` evaluates CODE. With a snapshot, the entry point may be inside it.
    scriptless_options: "--eval=* --print=* --no-print* --run=* --snapshot-blob=* --vfs-load=* \
        --build-sea=* --build-snapshot* --experimental-sea-config=* --entry-url=* --prof-process=*",
    ..DEFAULT
};

const RUBY: Syntax = Syntax {
    classify_letter: |letter, rest| match letter {
        'C' | 'E' | 'I' | 'r' | 'X' => Value,
        'F' | 'i' | 'x' => AttachedValue,
        'W' if rest.starts_with(':') => AttachedValue,
        // The cluster continues after the digits of `-W0` and `-0777`.
        '0'..='7' => Flag,
        _ if "adlnpsSUvwW".contains(letter) => Flag,
        _ => Unsupported,
    },
    long_flags: "--*=* --disable-* --enable-* --jit --yjit --verbose",
    long_value_options: "--disable --enable --encoding --external-encoding --internal-encoding",
    ..DEFAULT
};

const PERL: Syntax = Syntax {
    classify_letter: |letter, rest| match letter {
        'I' => Value,
        'm' | 'M' => AttachedValue,
        // Perl resumes option parsing after a space, as in the single argument `-i.bak -e`.
        _ if rest.contains(char::is_whitespace) => Unsupported,
        // `-pie CODE` is a common mistake for `-pi -e CODE`: Perl takes CODE for a path.
        'i' if rest.ends_with(['e', 'E']) => Unsupported,
        'C' | 'F' | 'i' | 'x' => AttachedValue,
        '0'..='7' => Flag,
        _ if "aflnpsStTUwWX".contains(letter) => Flag,
        _ => Unsupported,
    },
    ..DEFAULT
};

const PHP: Syntax = Syntax {
    classify_letter: |letter, _| match letter {
        'c' | 'd' | 'z' => Value,
        'f' => EntryPoint(OperandKind::File),
        'C' | 'e' | 'H' | 'n' | 'q' => Flag,
        _ => Unsupported,
    },
    long_flags: "--define=* --php-ini=* --no-php-ini",
    long_value_options: "--define --php-ini",
    // The arguments after `--` belong to a script on standard input.
    terminators: &[],
    ..DEFAULT
};

const BOURNE_SHELL: Syntax = Syntax {
    classify_letter: |letter, _| match letter {
        'o' | 'O' => NextValue,
        // Without `r`, no long option in bash's one-dash form (`-noprofile`) parses as a cluster.
        _ if "abBCeEfhHiklmnpPTuvx".contains(letter) => Flag,
        _ => Unsupported,
    },
    long_flags: "--login --noediting --noprofile --norc --posix --restricted --verbose",
    long_value_options: "--init-file --rcfile",
    terminators: &["--", "-"],
    cluster_prefixes: &['-', '+'],
    ..DEFAULT
};

/// Unlike bash and dash, zsh and ksh accept `-oNAME`.
const KORN_SHELL: Syntax = Syntax {
    classify_letter: |letter, _| match letter {
        'o' => Value,
        _ if "aCefhilmnpuvx".contains(letter) => Flag,
        _ => Unsupported,
    },
    long_flags: "--login --norc --posix",
    long_value_options: "",
    ..BOURNE_SHELL
};

const JAVA_FLAGS: &str = "--*=* -D* -X* -ea -ea:* -da -da:* -esa -dsa -enableassertions* \
    -disableassertions* -enablesystemassertions -disablesystemassertions -server -client \
    -verbose* -agentlib:* -agentpath:* -javaagent:* -splash:* -showversion --show-version \
    -noverify -mx* -ms* --enable-preview";
const JAVA_VALUE_OPTIONS: &str = "-cp -classpath --class-path -p --module-path \
    --upgrade-module-path --add-modules --limit-modules --add-opens --add-exports --add-reads \
    --patch-module --enable-native-access --source";

fn matches_any(globs: &str, argument: &str) -> bool {
    globs.split_whitespace().any(|glob| wildmatch::WildMatch::new(glob).matches(argument))
}

struct Cursor<'a>(Zip<RangeFrom<usize>, Iter<'a, &'a str>>);

impl<'a> Cursor<'a> {
    fn take_argument(&mut self, kind: OperandKind) -> Option<Operand<'a>> {
        self.0.next().map(|(index, &text)| Operand { text, kind, index })
    }

    /// Interpreters disagree on whether a value can start with `-`, so such a value gives `None`.
    fn skip_value(&mut self) -> Option<&'a str> {
        self.0.next().map(|(_, &value)| value).filter(|value| !value.starts_with('-'))
    }
}

impl Syntax {
    fn find_operand<'a>(&self, mut cursor: Cursor<'a>) -> Option<Operand<'a>> {
        loop {
            let argument = cursor.take_argument(OperandKind::File)?;
            if self.terminators.contains(&argument.text) {
                return cursor.take_argument(OperandKind::File);
            }
            if argument.text.starts_with("--") {
                // Node treats `_` in an option's name as `-`.
                self.skip_long_option(&argument.text.replace('_', "-"), &mut cursor)?;
                continue;
            }
            let Some(cluster) = argument.text.strip_prefix(self.cluster_prefixes) else {
                return Some(argument);
            };
            if cluster.is_empty() {
                return None;
            }
            for (offset, letter) in cluster.char_indices() {
                let rest = &cluster[offset + letter.len_utf8()..];
                match (self.classify_letter)(letter, rest) {
                    Flag => {}
                    NextValue => _ = cursor.skip_value()?,
                    Value if rest.is_empty() => _ = cursor.skip_value()?,
                    Value | AttachedValue => break,
                    EntryPoint(kind) if rest.is_empty() => return cursor.take_argument(kind),
                    EntryPoint(kind) => return Some(Operand { text: rest, kind, ..argument }),
                    Unsupported => return None,
                }
            }
        }
    }

    fn skip_long_option(&self, option: &str, cursor: &mut Cursor) -> Option<()> {
        if matches_any(self.long_value_options, option) {
            return cursor.skip_value().map(drop);
        }
        (matches_any(self.long_flags, option) && !matches_any(self.scriptless_options, option))
            .then_some(())
    }
}

/// `-jar` takes no value: it changes the meaning of the first operand, and options may follow it.
fn find_java_operand(mut cursor: Cursor<'_>) -> Option<Operand<'_>> {
    let mut kind = OperandKind::JavaClass;
    loop {
        let argument = cursor.take_argument(kind)?;
        let option = argument.text;
        if !option.starts_with('-') {
            return Some(argument);
        } else if let Some(text) = option.strip_prefix("--module=") {
            return Some(Operand { text, kind: OperandKind::JavaModule, ..argument });
        } else if matches!(option, "-m" | "--module") {
            return cursor.take_argument(OperandKind::JavaModule);
        } else if matches_any("-jar --source --source=*", option) {
            kind = OperandKind::File;
        }
        if matches_any(JAVA_VALUE_OPTIONS, option) {
            // An `@file` expands to any number of arguments.
            cursor.skip_value().filter(|value| !value.starts_with('@'))?;
        } else if option != "-jar" && !matches_any(JAVA_FLAGS, option) {
            return None;
        }
    }
}

/// `program` is the interpreter's name without a version. `arguments` excludes `argv[0]`.
pub fn find_operand<'a>(program: &str, arguments: &'a [&'a str]) -> Option<Operand<'a>> {
    let cursor = Cursor((0..).zip(arguments));
    let syntax = match program {
        "java" => return find_java_operand(cursor),
        "python" | "pypy" => PYTHON,
        "node" | "nodejs" => NODE,
        "ruby" => RUBY,
        "perl" => PERL,
        "php" => PHP,
        "sh" | "bash" | "dash" => BOURNE_SHELL,
        "zsh" | "ksh" => KORN_SHELL,
        _ => return None,
    };
    syntax.find_operand(cursor)
}
