//! Headless Chromium, driven through WebDriver. It can reach nothing but loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Process, Rig, free_port, only_on_host, wait_until};

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub const ENTER: &str = "\u{e007}";
    pub const TAB: &str = "\u{e004}";
    pub const DOWN: &str = "\u{e015}";

    /// `page` is a URL, or a file of the rig's.
    pub fn open(rig: &Rig, page: &str) -> Result<Self> {
        only_on_host()?;
        let (port, mut driver) = (free_port()?, rig.command("chromedriver"));
        let driver = Process(driver.arg(format!("--port={port}")).stdout(Stdio::null()).spawn()?);
        let mut browser = Self { port, session: String::new(), _driver: driver };
        wait_until(|| Ok(TcpStream::connect(("127.0.0.1", port))?))?;
        let arguments = [
            "--headless",
            "--disable-gpu",
            // Chromium will not start as root with its sandbox on.
            "--no-sandbox",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-features=BackForwardCache",
            "--window-size=1200,900",
            &format!("--user-data-dir={}", rig.path("browser").display()),
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session = format!("/{}", session["sessionId"].as_str().context("no session")?);
        let url = if page.contains("://") {
            page.into()
        } else {
            format!("file://{}", rig.path(page).display())
        };
        browser.post("/url", json!({"url": url})).map(|_| browser)
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        let (session, length) = (&self.session, body.len());
        write!(
            stream,
            "{method} /session{session}{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
        )?;
        // The driver leaves the connection open.
        let mut answer = BufReader::new(stream);
        let head: Vec<_> =
            (&mut answer).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|it| it.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
        let mut answer: Value = serde_json::from_reader(answer.take(length.context("no length")?))?;
        ensure!(head[0].contains(" 200"), "{path}: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.request("POST", path, &body.to_string())
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each element that matches and takes up room.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let shown =
            ".filter((it) => it.getBoundingClientRect().width > 0).map((it) => it.innerText ?? '')";
        Ok(serde_json::from_value(
            self.evaluate(&format!("[...document.querySelectorAll({selector:?})]{shown}"))?,
        )?)
    }

    /// Waits until such an element's text passes `test`.
    pub fn until(&self, selector: &str, test: impl Fn(&str) -> bool) -> Result<String> {
        wait_until(|| {
            let texts = self.texts(selector)?;
            texts
                .iter()
                .find(|text| test(text))
                .cloned()
                .with_context(|| format!("{selector} has {texts:?}"))
        })
    }

    fn act(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        self.evaluate(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{block: 'center'}})"
        ))?;
        let found = self.post("/element", json!({"using": "css selector", "value": selector}))?;
        let id =
            found.as_object().and_then(|it| it.values().next()?.as_str()).context("no element")?;
        self.post(&format!("/element/{id}/{action}"), body).map(drop)
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({}))
    }

    /// Replaces the text of a field.
    pub fn fill(&self, selector: &str, text: &str) -> Result<()> {
        self.act(selector, "clear", json!({}))?;
        self.act(selector, "value", json!({"text": text}))
    }

    /// The keys go to whatever has the focus.
    pub fn press(&self, keys: &[&str]) -> Result<()> {
        let strokes = keys
            .iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": Value::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).map(drop)
    }

    pub fn emulate_phone(&self) -> Result<()> {
        let size = json!({"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}),
        )
        .map(drop)
    }

    pub fn has_clean_console(&self) -> Result<()> {
        let log = self.post("/se/log", json!({"type": "browser"}))?;
        ensure!(log == json!([]), "the console has {log}");
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.request("DELETE", "", "");
    }
}
