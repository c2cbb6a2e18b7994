//! Stacks reach the user's own line in Go, Python and Java, with no flags, and after the process has gone.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use anyhow::{Context, Result};

use crate::{
    Test,
    rig::{self, Process, Rig, Traced, stdout, succeed},
};

pub const TESTS: &[Test] = crate::tests![
    debians_python_static_and_shared,
    other_pythons,
    an_unknown_python_gets_native_frames_and_a_note,
    a_python_that_seldom_asks_has_its_own_line_in_every_stack,
    go_stripped_and_position_independent,
    the_newest_go,
    node_exporter_names_its_collector,
    a_running_jvm_compiled_and_interpreted,
    newer_jvms,
    node_is_told_the_flags_that_give_names,
    debuginfod_is_asked_only_with_its_option,
    frames_omit_inline_code_and_url_secrets,
    reused_library_address_has_no_wrong_name,
    reused_java_method_address_has_no_wrong_name,
    reused_javascript_address_has_no_wrong_name,
    reused_python_code_address_has_no_wrong_name,
];

pub const IN_A_GUEST: &[Test] = crate::tests![go_on_this_architecture];

const NODE_FLAGS: &str = "--perf-basic-prof-only-functions --interpreted-frames-native-stack";

const STACKS: &str = "--stacks --output out.folded --output out.pb.gz";

/// Checks that the flame graph has these frames, in this order, for nine tenths of the cost of `source`.
fn most_has(rig: &Rig, source: &str, frames: &[&str]) -> Result<()> {
    let folded = fs::read_to_string(rig.path("out.folded"))?;
    let (mut all, mut found, mut missed) = (0.0, 0.0, Vec::new());
    for line in folded.lines().filter(|line| line.contains(source)) {
        let ns: f64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
        let has_frames =
            frames.iter().try_fold(line, |rest, frame| Some(rest.split_once(frame)?.1)).is_some();
        all += ns;
        if has_frames {
            found += ns;
        } else {
            missed.push((ns, line));
        }
    }
    println!("{:.1}%", 100.0 * found / all);
    assert!(
        found > 0.9 * all,
        "the heaviest without: {:?}",
        missed.iter().max_by(|a, b| a.0.total_cmp(&b.0))
    );
    Ok(())
}

/// The same in the profile, by Go's own reader.
fn profile_has(rig: &Rig, function: &str) -> Result<()> {
    let top = stdout(rig.command("go").args([
        "tool",
        "pprof",
        "-top",
        "-cum",
        "-sample_index=time",
        "out.pb.gz",
    ]))?;
    let line = top.lines().find(|line| line.contains(function)).with_context(|| top.clone())?;
    let share: f64 =
        line.split_whitespace().nth(4).unwrap_or_default().trim_end_matches('%').parse()?;
    assert!(share > 90.0, "{line}");
    Ok(())
}

/// A program from conda-forge, which `cargo xtask test` installs where it can.
fn from_conda(package: &str, program: &str) -> Result<String> {
    let directory = std::env::var("TRACER_TEST_CONDA").unwrap_or_default();
    rig::skip_unless(!directory.is_empty(), "it needs micromamba")?;
    Ok(format!("{directory}/{package}/{program}"))
}

fn python(rig: &Rig, interpreter: &str) -> Result<()> {
    rig.copy_program("app.py")?;
    let traced = rig.finish(&mut rig.run(&format!("{STACKS} -- {interpreter} app.py")))?;
    traced.says(&["From: check_pressure (app.py:8) → pathlib.", "read_text, called by "])?;
    most_has(
        rig,
        "/proc/meminfo",
        &["threading.", "watch;", "<lambda>;", "check_pressure;", "pathlib."],
    )?;
    let folded = fs::read_to_string(rig.path("out.folded"))?;
    let between = |line: &str| {
        Some(line.split_once(";watch;")?.1.split_once("<lambda>")?.0.matches(';').count())
    };
    assert!(
        folded.lines().filter_map(between).all(|native| native > 0),
        "the frames of `sorted` lie between them"
    );
    Ok(())
}

fn debians_python_static_and_shared(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    python(rig, "/usr/bin/python3")?;
    profile_has(rig, "check_pressure")?;
    rig.copy_program("embedded_python.c")?;
    let build = "gcc embedded_python.c -o server -l:$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_config_var(\"INSTSONAME\"))')";
    succeed(rig.command("sh").args(["-c", build]))?;
    python(rig, "env PYTHONHOME=/usr ./server")
}

fn other_pythons(rig: &Rig) -> Result<()> {
    ["3.10", "3.12", "3.13", "3.14"].iter().try_for_each(|version| {
        python(rig, &from_conda(&format!("python-{version}"), "bin/python3")?)
    })
}

fn an_unknown_python_gets_native_frames_and_a_note(rig: &Rig) -> Result<()> {
    let interpreter = from_conda("python-3.9", "bin/python3")?;
    rig.copy_program("app.py")?;
    let traced = rig.finish(&mut rig.run(&format!("{STACKS} -- {interpreter} app.py")))?;
    assert!(!traced.report().contains("check_pressure"));
    traced.says(&["From: ", "No Python frames"])
}

/// The first query is made before tracer knows the interpreter. The later ones call a class that has been specialised.
fn a_python_that_seldom_asks_has_its_own_line_in_every_stack(rig: &Rig) -> Result<()> {
    let script = "import time\nclass Load:\n  def __init__(self, asks): asks and open('/proc/loadavg').read()\n\
                  def poll(asks): Load(asks)\n\
                  for i in range(400): poll(i % 100 == 0); time.sleep(0.002)";
    fs::write(rig.path("slow.py"), script)?;
    let interpreter = from_conda("python-3.13", "bin/python3")?;
    rig.finish(&mut rig.run(&format!("{STACKS} -- {interpreter} slow.py")))?;
    assert!(!fs::read_to_string(rig.path("out.folded"))?.contains(";__init__;"));
    most_has(rig, "/proc/loadavg", &[";poll;", "Load.__init__"])
}

fn agent(rig: &Rig, command: &str) -> Result<()> {
    let traced = rig.finish(&mut rig.run(&format!("{STACKS} -- {command}")))?;
    traced.says(&["From: main.checkLoad (agent.go:7) → os.ReadFile, called by main.watch"])?;
    most_has(
        rig,
        "/proc/loadavg",
        &[";runtime.goexit;main.main.func1;main.watch;main.checkLoad;os.ReadFile;", "syscall."],
    )
}

fn go(rig: &Rig, compiler: &str, mode: &str) -> Result<()> {
    rig.copy_program("agent.go")?;
    succeed(
        rig.command(compiler)
            .args(["build", "-ldflags=-s -w", mode, "agent.go"])
            .env("CGO_ENABLED", "0")
            .env_remove("GOROOT"),
    )?;
    agent(rig, "./agent 1 2 3 4 5")
}

fn go_stripped_and_position_independent(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    go(rig, "go", "-buildmode=exe")?;
    profile_has(rig, "main.checkLoad")?;
    assert_eq!(rig.json("out.json")?["rows"][0]["detail"]["language"], "go");
    go(rig, "go", "-buildmode=pie")
}

fn the_newest_go(rig: &Rig) -> Result<()> {
    go(rig, &from_conda("go-1.26", "go/bin/go")?, "-buildmode=pie")
}

fn go_on_this_architecture(rig: &Rig) -> Result<()> {
    agent(rig, "/usr/bin/agent")
}

fn node_exporter_names_its_collector(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    let port = rig::free_port()?;
    let exporter = format!(
        "prometheus-node-exporter --web.listen-address=127.0.0.1:{port} --collector.disable-defaults --collector.netclass"
    );
    let tracing = rig.start(&mut rig.run(&format!("{STACKS} -- {exporter}")))?;
    (0..300).try_for_each(|_| rig::wait_until(|| rig::fetch(port, "/metrics")).map(drop))?;
    tracing.process.signal(nix::sys::signal::Signal::SIGTERM)?;
    tracing.end_with(143)?.says(&[
        "From: collector.(*netClassCollector).",
        "(netclass_linux.go:",
        "→ sysfs.FS.",
    ])?;
    most_has(
        rig,
        "/net/",
        &["runtime.goexit;", "node_exporter/collector.(*netClassCollector).Update;"],
    )
}

/// The JVM has a PID namespace and a /tmp of its own, as in a container, and is running before tracer starts.
fn running_jvm(rig: &Rig, java: &str, options: &str) -> Result<Traced> {
    rig.copy_program("Poller.java")?;
    succeed(rig.command("javac").arg("Poller.java"))?;
    let cgroup = rig::Cgroup::new()?;
    let script = format!(
        "echo $$ > {cgroup}/cgroup.procs; exec unshare --pid --fork --mount-proc {java} {options} Poller"
    );
    let mut jvm = Process::paused(rig.command("sh").args(["-c", &script]))?;
    let tracing = rig.start(&mut rig.run(&format!("{STACKS} --cgroup {cgroup}")))?;
    jvm.run_to_end()?;
    let traced = tracing.stop(nix::sys::signal::Signal::SIGINT)?;
    traced.says(&["From: Poller.userTime (Poller.java:10) → sun.management.ThreadImpl.getCurrentThreadUserTime, called by Poller.poll"])?;
    most_has(rig, "/task/<tid>/stat", &["JavaMain;", ";Poller.main;Poller.poll;Poller.userTime;"])
        .map(|()| traced)
}

fn a_running_jvm_compiled_and_interpreted(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    running_jvm(rig, "java", "-Xint")?;
    running_jvm(rig, "java", "")?.says(&["move to JDK 26"])?;
    profile_has(rig, "Poller.userTime")
}

fn newer_jvms(rig: &Rig) -> Result<()> {
    ["openjdk-21", "openjdk-25.0.2"].iter().try_for_each(|package| {
        running_jvm(rig, &from_conda(package, "lib/jvm/bin/java")?, "").map(drop)
    })
}

fn node_is_told_the_flags_that_give_names(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    fs::write(
        rig.path("app.js"),
        "function countCpus() { for (let i = 0; i < 5000; i++) require('os').cpus() }\ncountCpus()",
    )?;
    rig.finish(&mut rig.run("--stacks -- node app.js"))?.says(&[NODE_FLAGS])?;
    let named = rig.finish(&mut rig.run(&format!("--stacks -- node {NODE_FLAGS} app.js")))?;
    fs::remove_file(format!("/tmp/perf-{}.map", named.rows()[0]["pid"]))?;
    assert!(!named.report().contains(NODE_FLAGS), "{}", named.stderr);
    named.says(&["1. app.js (pid", "From: countCpus (app.js:1)"])?;
    rig.finish(&mut rig.run("-- node app.js"))?.says(&["--stacks` would show the code"])
}

fn remove_perf_map(traced: &Traced) -> Result<()> {
    Ok(fs::remove_file(format!("/tmp/perf-{}.map", traced.row("/proc/loadavg")?["pid"]))?)
}

fn frames_omit_inline_code_and_url_secrets(rig: &Rig) -> Result<()> {
    const OPTIONS: &str = "--stacks --output out.folded --output out.html --output out.pb.gz";
    rig::only_on_host()?;
    let assert_redacted = |traced: &Traced, functions: &[&str]| {
        let files = ["out.json", "out.folded", "out.html", "out.pb.gz"];
        let outputs = rig::text(&succeed(rig.command("zcat").arg("-f").args(files))?.stdout);
        assert!(!format!("{outputs}{}", traced.report()).contains("SECRET"));
        most_has(rig, "/proc/loadavg", functions)
    };
    let module =
        "import fs from 'fs'; export function readLoad() { fs.readFileSync('/proc/loadavg') }";
    fs::write(rig.path("load.mjs"), module)?;
    let import = format!(
        "data:text/javascript,import {{ readLoad }} from 'file://{}%3Fkey=SECRET%23SECRET';\
         function poll() {{ for (let i = 0; i < 30000; i++) readLoad() }} poll() // SECRET",
        rig.path("load.mjs").display()
    );
    let mut node = rig
        .run(&format!("{OPTIONS} -- node {NODE_FLAGS} --no-turbo-inlining --no-maglev-inlining"));
    let traced = rig.finish(node.args(["--import", &import, "load.mjs"]))?;
    remove_perf_map(&traced)?;
    assert_redacted(&traced, &[";poll;", "readLoad;"])?;

    let script = "source = 'def poll(): open(\"/proc/loadavg\").read() # SECRET'\n\
                  exec(compile(source, source, 'exec'))\n\
                  exec(compile('for _ in range(30000): poll()', 'https://u:SECRET@h/a.py?SECRET', 'exec'))";
    fs::write(rig.path("inline.py"), script)?;
    let traced = rig.finish(&mut rig.run(&format!("{OPTIONS} -- /usr/bin/python3 inline.py")))?;
    assert_redacted(&traced, &[";poll;"])
}

/// Traces `command`, in which `read_loadavg` and `read_version` replace each other in memory. Checks that each
/// function appears in the stacks of its own file, and never in those of the other.
fn assert_no_wrong_names(rig: &Rig, command: &str) -> Result<Traced> {
    let traced = rig.finish(&mut rig.run(&format!("{STACKS} -- {command}")))?;
    for (file, other_file) in [("loadavg", "version"), ("version", "loadavg")] {
        let stacks = traced.row(&format!("/proc/{file}"))?["detail"]["user_stacks"].to_string();
        assert!(!stacks.contains(&format!("read_{other_file}")), "{command}: {file}: {stacks}");
        assert!(stacks.contains(&format!("read_{file}")), "{command}: {file}: {stacks}");
    }
    Ok(traced)
}

fn reused_library_address_has_no_wrong_name(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("plugin.c")?;
    rig.copy_program("plugin_host.c")?;
    let build = "gcc plugin_host.c -o host
        for file in loadavg version; do
            gcc -shared -fPIC -DFUNCTION=read_$file -DPATH=\\\"/proc/$file\\\" plugin.c -o $file.so
        done";
    succeed(rig.command("sh").args(["-ec", build]))?;
    assert_no_wrong_names(rig, "./host 2 50000")?;
    // Here a library is usually replaced before its sample is unwound, so no sample may have a name.
    let traced = rig.finish(&mut rig.run(&format!("{STACKS} -- ./host 4000 50")))?;
    for (file, other_file) in [("loadavg", "version"), ("version", "loadavg")] {
        let stacks = traced.row(&format!("/proc/{file}"))?["detail"]["user_stacks"].to_string();
        assert!(!stacks.contains(&format!("read_{other_file}")), "{file}: {stacks}");
        assert!(stacks.contains("libc.so"), "{file}: {stacks}");
    }
    Ok(())
}

fn reused_java_method_address_has_no_wrong_name(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("Unloader.java")?;
    succeed(rig.command("javac").arg("Unloader.java"))?;
    for java in ["java".into(), from_conda("openjdk-25.0.2", "lib/jvm/bin/java")?] {
        assert_no_wrong_names(rig, &format!("{java} -Xint Unloader"))?;
        assert_no_wrong_names(rig, &format!("{java} Unloader"))?;
    }
    Ok(())
}

fn reused_javascript_address_has_no_wrong_name(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("collected_functions.js")?;
    let command =
        format!("node {NODE_FLAGS} --expose-gc --no-compilation-cache collected_functions.js");
    remove_perf_map(&assert_no_wrong_names(rig, &command)?)
}

fn reused_python_code_address_has_no_wrong_name(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("freed_code.py")?;
    assert_no_wrong_names(rig, "/usr/bin/python3 freed_code.py").map(drop)
}

fn debuginfod_is_asked_only_with_its_option(rig: &Rig) -> Result<()> {
    rig::only_on_host()?;
    rig.copy_program("no_frame_pointers.c")?;
    let build = "gcc -g -O1 -Wl,--build-id=0xfeed1234 no_frame_pointers.c -o whole && strip whole -o server";
    succeed(rig.command("sh").args(["-c", build]))?;
    let (listener, whole) = (TcpListener::bind("127.0.0.1:0")?, fs::read(rig.path("whole"))?);
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        for stream in listener.incoming() {
            let mut stream = stream?;
            let request: String = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let (status, body) = if request.contains("/buildid/feed1234/debuginfo") {
                (200, &whole[..])
            } else {
                (404, &[][..])
            };
            write!(
                stream,
                "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )?;
            stream.write_all(body)?;
        }
        Ok(())
    });
    let names_line = |option: &str| {
        let mut tracer = rig.run(&format!("--stacks {option} -- ./server"));
        anyhow::Ok(
            rig.finish(tracer.env("DEBUGINFOD_URLS", &url).env("NO_PROXY", "*"))?
                .report()
                .contains("check_load (no_frame_pointers.c:"),
        )
    };
    assert!(!names_line("")? && names_line("--debuginfod")?);
    rig::refuses(
        rig.run("--stacks --debuginfod -- true").env_remove("DEBUGINFOD_URLS"),
        &["DEBUGINFOD_URLS"],
    )
}
