//! What a run of tracer gave. The recording is read as plain JSON, as any other program would.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

pub struct Traced {
    pub json: Value,
    pub stdout: String,
    pub stderr: String,
}

impl Traced {
    pub fn rows(&self) -> &[Value] {
        self.json["rows"].as_array().expect("the recording has rows")
    }

    /// The same, with only the rows of one process and of its children.
    pub fn of_process(&self, pid: u32) -> Self {
        let mut json = self.json.clone();
        let is_its = |row: &&Value| row["pid"] == pid || row["parent_pid"] == pid;
        json["rows"] = self.rows().iter().filter(is_its).cloned().collect();
        Self { json, stdout: self.stdout.clone(), stderr: self.stderr.clone() }
    }

    /// All that it printed, with line breaks and padding taken out.
    pub fn report(&self) -> String {
        format!("{} {}", self.stderr, self.stdout).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn says(&self, phrases: &[&str]) -> Result<()> {
        let report = self.report();
        match phrases.iter().find(|phrase| !report.contains(**phrase)) {
            Some(missing) => bail!("no {missing:?} in:\n{}{}", self.stderr, self.stdout),
            None => Ok(()),
        }
    }

    pub fn rows_of(&self, source: &str) -> Vec<&Value> {
        self.rows().iter().filter(|row| row["source"] == source).collect()
    }

    /// The one row of `source`.
    pub fn row(&self, source: &str) -> Result<&Value> {
        match self.rows_of(source)[..] {
            [row] => Ok(row),
            ref rows => bail!("{} rows of {source} in:\n{}", rows.len(), self.summary()),
        }
    }

    /// The sum of the number at `pointer` over the rows of `source`. Panics if there is no such row.
    pub fn total(&self, source: &str, pointer: &str) -> u64 {
        assert!(!self.rows_of(source).is_empty(), "no row of {source} in:\n{}", self.summary());
        self.sum_rows(source, pointer)
    }

    /// The same, where no row is a valid result.
    pub fn sum_rows(&self, source: &str, pointer: &str) -> u64 {
        self.rows_of(source).into_iter().map(|row| number(row, pointer)).sum()
    }

    pub fn queries(&self, source: &str) -> u64 {
        self.total(source, "/queries")
    }

    /// A line for each row, in order, but for those of start-up.
    pub fn summary(&self) -> String {
        let rows = self.rows().iter().filter(|row| !is_from_start_up(row));
        let mut lines: Vec<_> = rows.map(describe).collect();
        lines.sort();
        lines.join("\n")
    }

    /// Checks every row, given one to a line as [`describe`] has them, and that nothing was lost.
    pub fn is_exactly(&self, expected: &str) -> Result<()> {
        let mut expected: Vec<_> =
            expected.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        expected.sort_unstable();
        let (expected, found) = (expected.join("\n"), self.summary());
        ensure!(found == expected, "expected:\n{expected}\nfound:\n{found}");
        self.is_complete()
    }

    /// Checks that the queries `made` of `sources` are those reported, under "other" too, and those lost.
    pub fn balances(&self, made: u64, sources: &[&str]) -> Result<()> {
        let reported: u64 = sources
            .iter()
            .chain(&["other"])
            .map(|source| self.sum_rows(source, "/latency_ns/count"))
            .sum();
        // A lost call may be one of several in a query.
        let lost = number(&self.json, "/lost/total");
        ensure!(
            (reported..=reported + lost).contains(&made),
            "{made} made, {reported} reported, {lost} lost"
        );
        Ok(())
    }

    pub fn is_complete(&self) -> Result<()> {
        for row in self.rows() {
            ensure!(
                number(row, "/queries") == number(row, "/latency_ns/count"),
                "a histogram lacks queries: {row}"
            );
        }
        ensure!(self.json["lost"]["total"] == 0, "lost: {}", self.json["lost"]);
        Ok(())
    }
}

/// Rust's runtime reads `maps` and its affinity, and a static glibc the `exe` link.
pub fn is_from_start_up(row: &Value) -> bool {
    row["target"] == "self"
        && ["/proc/<pid>/maps", "/proc/<pid>/exe", "sched_getaffinity"]
            .iter()
            .any(|source| row["source"] == *source)
}

pub fn number(value: &Value, pointer: &str) -> u64 {
    value
        .pointer(pointer)
        .and_then(Value::as_u64)
        .unwrap_or_else(|| panic!("no number at {pointer} in {value}"))
}

/// `SOURCE TARGET queries=N`, then each kind of call and the errors, where not zero.
fn describe(row: &Value) -> String {
    let word = |key| row[key].as_str().unwrap_or("?");
    let mut line = format!("{} {} queries={}", word("source"), word("target"), row["queries"]);
    let calls = ["open", "read", "getdents", "readlink", "stat", "write", "close"]
        .map(|kind| (kind, &row["calls"][kind]));
    for (kind, count) in
        calls.into_iter().chain([("errors", &row["errors"])]).filter(|(_, count)| **count != 0)
    {
        line += &format!(" {kind}={count}");
    }
    line
}
