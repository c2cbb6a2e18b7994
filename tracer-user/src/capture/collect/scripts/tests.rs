use super::{
    options::{Operand, OperandKind},
    *,
};

/// In `line`, a space separates arguments and `␣` is a space inside one.
fn parse_script(line: &str) -> Option<Script> {
    Script::in_arguments(&line.replace(' ', "\0").replace('␣', " "))
}

fn parse_name(line: &str) -> Option<String> {
    parse_script(line).map(|script| script.name.raw().to_owned())
}

#[test]
fn each_interpreter_gives_its_entry_point() {
    for (line, expected) in [
        ("/usr/bin/python3.11 -u -W SECRET /srv/SECRET/billing.py --token SECRET", "billing.py"),
        ("python3 -XSECRET -um http.server SECRET", "http.server"),
        ("python3 -s /usr/bin/gunicorn SECRET", "gunicorn"),
        ("python3 /opt/My␣App/größe.py", "größe.py"),
        ("python3 service/ SECRET", "service"),
        ("pypy3 -mpip SECRET", "pip"),
        ("node --max_old_space_size=9 -r @SECRET/x dist/server.js SECRET", "server.js"),
        ("node --enable-source-maps dist/main SECRET", "main"),
        ("ruby -I SECRET -rSECRET -w bin/rails SECRET", "rails"),
        ("ruby -W0 -W:no-deprecated --disable gems a.rb SECRET", "a.rb"),
        ("perl -wT -MSECRET␣qw(a) -pi.bak -l012 -- a.pl SECRET", "a.pl"),
        ("php8.2 -d key=SECRET -f cron.php SECRET", "cron.php"),
        ("php artisan SECRET", "artisan"),
        ("bash -euo pipefail ./deploy.sh SECRET", "deploy.sh"),
        ("bash -eou pipefail x.sh SECRET", "x.sh"),
        ("dash -oo errexit nounset +x - x.sh SECRET", "x.sh"),
        ("zsh -opipefail x.zsh SECRET", "x.zsh"),
        ("java -Dpassword=SECRET -Xmx1g -cp SECRET org.app.Main SECRET", "org.app.Main"),
        ("java --add-opens SECRET -jar /opt/app.jar SECRET", "app.jar"),
        ("java -jar -Ddb.password=SECRET app.jar SECRET", "app.jar"),
        ("java -jar -Xmx64m app.jar", "app.jar"),
        ("java -p SECRET --module=app/org.app.Main", "org.app.Main"),
        ("java -ea src/Main.java SECRET", "Main.java"),
        ("java --source 17 /usr/bin/tool SECRET", "tool"),
    ] {
        assert_eq!(parse_name(line).as_deref(), Some(expected), "{line}");
    }
}

/// `x.py` and `Main` pass validation, so these cases depend on the option parser alone.
#[test]
fn inline_code_and_unknown_options_give_no_name() {
    let lines = "python3 -c x.py,python3 -ucpass x.py,python3 - x.py,python3 -- - x.py,\
        python3 --new x.py,node -e x.py,node --eval=1 x.py,node --no-print x.py,node -pe x.py,\
        node --run=deploy -- x.py,node --snapshot_blob=a x.py,node --unknown x.py,ruby -ne x.py,\
        ruby -W0e x.py,ruby -We x.py,ruby -0777e x.py,perl -le x.py,perl -E x.py,perl -pie x.py,\
        perl -l012e x.py,perl -i.bak␣-e x.py,perl -F:␣-e x.py,php -r x.py,php -- x.py,sh -c x.py,\
        bash -ec x.py,bash +c x.py,bash -oc errexit x.py,bash -s x.py,bash -noprofile a b x.py,\
        bash /dev/fd/63,java @options Main,java -cp @options Main,java -new Main,-bash x.py,\
        python3,php-fpm x.py,pythonic x.py";
    let truncated = [" /", " -m"].map(|prefix| format!("python3{prefix}{}", "a".repeat(254)));
    for line in lines.split(',').chain(truncated.iter().map(String::as_str)) {
        assert_eq!(parse_name(line), None, "{line}");
    }
    crate::os::fuzz::check("python3 -uW a -m b", |line| parse_script(line).is_some());
}

#[test]
fn validation_rejects_options_values_and_code_without_the_option_parser() {
    use OperandKind::{File, JavaClass, JavaModule, PythonModule};
    let extract_name = |text, kind| validation::extract_name(Operand { text, kind, index: 1 });
    for text in [
        "-Ddb.password=hunter2",
        "--token=a.js",
        "-Xmx64m",
        "-I/lib/a.pl",
        "key=a.py",
        "s/A/X/",
        "puts 'a' # /a.rb",
        "cat a/b.sh",
        "/bin/echo a/hunter2",
        "https://user:hunter2@host/a.js",
        "@options",
        "..",
        "",
    ] {
        for kind in [File, PythonModule, JavaClass, JavaModule] {
            assert_eq!(extract_name(text, kind), None, "{text} as {kind:?}");
        }
    }
    for text in ["hunter2", "pipefail", "wJalr/K7MDENG/bPxRfi", "eyJhbGc.eyJzdWI.SflKxw"] {
        assert_eq!(extract_name(text, File), None, "{text}");
    }
    assert_eq!(extract_name("hunter2", JavaClass), None);
}

/// Valid command lines of one interpreter. Each list is comma-separated, and `%` is a secret.
struct Grammar {
    program: &'static str,
    options: &'static str,
    /// Each has `app` in its name.
    entry_points: &'static str,
    /// Ways to run something that has no name, and options that the parser does not know.
    unnamed: &'static str,
}

const GRAMMARS: &[Grammar] = &[
    Grammar {
        program: "java",
        options: "-Dkey=%,-Xmx64m,-cp %,--add-opens %,--add-opens=%,-javaagent:%,-ea,-XX:OnError=%",
        entry_points: "-jar app.jar,-jar -Dkey=% app.jar,-jar -p % app.jar,org.app,-m m/org.app",
        unnamed: "@%,-cp @% %,--future %",
    },
    Grammar {
        program: "node",
        options: "-r %,--import %,--title=%,--no-warnings,--inspect,--env_file %",
        entry_points: "app.js,-- app.js,/srv/app",
        unnamed: "-e %,-p %,--eval=%,--no-print %,--run=% --,--run %,-,-- -,--tls-keylog %",
    },
    Grammar {
        program: "ruby",
        options: "-W0,-w,-I %,-r%,-wr %,-0777,-i%,--enable %,-W:%,--encoding=%",
        entry_points: "app.rb,-S bin/app",
        unnamed: "-e %,-W0e %,-We %,-ne%,-Kue %,-0e %,-",
    },
    Grammar {
        program: "perl",
        options: "-w,-I %,-I%,-M%,-l012,-0777,-CSD,-i.bak",
        entry_points: "app.pl,-- ./app",
        unnamed: "-e %,-pie %,-lane %,-E%,-i.bak␣-e %,-0777ne %,-",
    },
    Grammar {
        program: "python3",
        options: "-u,-W %,-X%,-BX %,-OO",
        entry_points: "app.py,-m app,-umapp",
        unnamed: "-c %,-Ic%,-,-- -",
    },
    Grammar {
        program: "php",
        options: "-d %,-d%,-nc %,--define %",
        entry_points: "app.php,-f app.php",
        unnamed: "-r %,-R %,-B %,--,--run=%,-S %",
    },
    Grammar {
        program: "bash",
        options: "-e,-o %,-eou %,+O %,-oo % %,+x",
        entry_points: "app.sh,- app.sh,-- ./app",
        unnamed: "-c %,-ec %,+c %,-oc % %,-s,-s --",
    },
];

#[test]
fn no_secret_argument_becomes_a_name() {
    const SECRETS: &str =
        "SECRET,SECRET.py,/a/SECRET,org.SECRET,key=SECRET,s/a/SECRET/,print␣'SECRET',SECRET.jar";
    fn choose(random: &mut fastrand::Rng, list: &'static str) -> &'static str {
        random.choice(list.split(',').collect::<Vec<_>>()).unwrap()
    }
    let random = &mut fastrand::Rng::with_seed(22);
    for grammar in GRAMMARS.iter().cycle().take(7000) {
        let has_name = random.bool();
        let mut words = vec![grammar.program];
        words.extend((0..random.usize(..4)).map(|_| choose(random, grammar.options)));
        words.push(choose(random, if has_name { grammar.entry_points } else { grammar.unnamed }));
        words.extend((0..random.usize(..4)).map(|_| choose(random, "%,--token=%,-m %,-jar %,--")));
        let mut line = words.join(" ");
        while line.contains('%') {
            line = line.replacen('%', choose(random, SECRETS), 1);
        }
        let name = parse_name(&line);
        assert_eq!(name.is_some(), has_name, "{line}: {name:?}");
        assert!(name.is_none_or(|name| name.contains("app") && !name.contains("SECRET")), "{line}");
    }
}

#[test]
fn a_name_is_completed_unless_the_process_chose_it() {
    let name = |comm: &str, path: &str, line| {
        full_name(comm.into(), Some(&path.into()), parse_script(line).as_ref())
    };
    assert_eq!(
        name("prometheus-node", "/usr/bin/prometheus-node-exporter", "").raw(),
        "prometheus-node-exporter"
    );
    assert_eq!(
        name("unattended-upgr", "/usr/bin/python3.11", "python3 /bin/unattended-upgrade").raw(),
        "unattended-upgrade"
    );
    assert_eq!(name("worker", "/usr/bin/python3.11", "python3 a.py").raw(), "worker");
    assert_eq!(name("node-MainThread", "/usr/bin/node", "node -e 1").raw(), "node");
    assert_eq!(name("MainThread", "/usr/bin/node", "node a.js").raw(), "a.js");
}
