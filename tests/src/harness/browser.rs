//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Case, tool};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update \
                     --remote-debugging-pipe --user-data-dir=chromium";
const PATIENCE: Duration = Duration::from_secs(180);

/// A browser with one page open.
pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    events: Vec<Value>,
}

impl Browser {
    /// Loads a file of the case. The test skips if Chromium is missing.
    pub fn open(case: &Case, file: &str) -> Self {
        let mut command = case.command("sh");
        // Chromium reads its commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 >&2"#, "sh"]).arg(tool("chromium"));
        let is_root = case.path("").metadata().is_ok_and(|own| own.uid() == 0);
        command.args(FLAGS.split_whitespace()).args(is_root.then_some("--no-sandbox"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().expect("sh should start");
        let pipe = process.stdout.take().expect("stdout is a pipe");
        let answers = BufReader::new(pipe).split(0).map_while(Result::ok);
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            answers
                .flat_map(|text| serde_json::from_slice(&text))
                .try_for_each(|it| sender.send(it))
        });
        let mut browser = Self { process, messages, session: None, events: Vec::new() };
        let mut page = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        page["flatten"] = true.into();
        browser.session = Some(browser.call("Target.attachToTarget", page)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.setLifecycleEventsEnabled", json!({ "enabled": true }));
        browser.resize(1280);
        browser.visit(case, file);
        browser
    }

    /// Loads another file.
    pub fn visit(&mut self, case: &Case, file: &str) {
        let url = format!("file://{}", case.path(file).display());
        let loader = self.call("Page.navigate", json!({ "url": url }))["loaderId"].take();
        // The browser is asked, since the page may not be allowed to run a script.
        let is_load =
            |it: &Value| it["params"]["name"] == "load" && it["params"]["loaderId"] == loader;
        while !self.events.iter().any(is_load) {
            self.events.push(self.next_message());
        }
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let request = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        let mut answer = self.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "{script} threw {answer}");
        answer["result"]["value"].take()
    }

    /// The text of each element that a CSS selector finds.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&all)).expect("texts are strings")
    }

    /// The text of the first of them.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let Some(text) = self.texts(selector).into_iter().next() else { panic!("no {selector}") };
        text
    }

    /// Clicks with the mouse on the first element that `selector` finds.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.click_text(selector, "");
    }

    /// The same for the first whose text starts with `text`.
    #[track_caller]
    pub fn click_text(&mut self, selector: &str, text: &str) {
        let mut event = self.middle_of(selector, text);
        (event["button"], event["clickCount"]) = ("left".into(), 1.into());
        for kind in ["mousePressed", "mouseReleased"] {
            event["type"] = kind.into();
            self.call("Input.dispatchMouseEvent", event.clone());
        }
    }

    /// As [`click_text`](Self::click_text), with a finger.
    #[track_caller]
    pub fn tap_text(&mut self, selector: &str, text: &str) {
        let point = self.middle_of(selector, text);
        self.evaluate("void (tapped = new Promise(done => onclick = () => done()))");
        for (kind, points) in [("touchStart", json!([point])), ("touchEnd", json!([]))] {
            self.call("Input.dispatchTouchEvent", json!({ "type": kind, "touchPoints": points }));
        }
        self.evaluate("tapped");
    }

    /// Scrolls an element into view, and gives its place on the screen.
    #[track_caller]
    fn middle_of(&mut self, selector: &str, text: &str) -> Value {
        self.evaluate(&format!(
            "{{ const all = [...document.querySelectorAll({selector:?})];
                const it = all.find(it => it.textContent.startsWith({text:?}));
                it.scrollIntoView({{ block: 'center' }});
                const box = it.getBoundingClientRect();
                ({{ x: box.x + box.width / 2, y: box.y + box.height / 2 }}) }}"
        ))
    }

    /// Presses a key, by the name that a page's script has for it.
    pub fn press(&mut self, key: &str) {
        // The browser's own actions go by a key's number, and those of buttons by its text.
        let (number, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": number, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Gives the screen this many pixels across. A narrow one is a phone's, and takes taps.
    pub fn resize(&mut self, width: u32) {
        let is_phone = width < 600;
        let screen = json!({
            "width": width, "screenWidth": width, "height": 800, "screenHeight": 800,
            "deviceScaleFactor": 1, "mobile": is_phone,
        });
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call("Emulation.setTouchEmulationEnabled", json!({ "enabled": is_phone }));
    }

    /// Types over what an input holds.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).select()"));
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Errors, breaches of the security policy, and requests for anything but a page.
    pub fn faults(&self) -> Vec<&Value> {
        let is_fault = |event: &&Value| match event["method"].as_str() {
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            method => matches!(method, Some("Runtime.exceptionThrown" | "Log.entryAdded")),
        };
        self.events.iter().filter(is_fault).collect()
    }

    #[track_caller]
    pub fn assert_faultless(&self) {
        assert!(self.faults().is_empty(), "{:?}", self.faults());
    }

    /// Any DevTools command.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": parameters });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let pipe = self.process.stdin.as_mut().expect("stdin is a pipe");
        pipe.write_all(format!("{request}\0").as_bytes()).expect("Chromium should be running");
        loop {
            let mut message = self.next_message();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method} failed: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn next_message(&self) -> Value {
        self.messages.recv_timeout(PATIENCE).expect("Chromium should answer")
    }
}

/// Chromium ends when its pipe closes, and waiting closes it.
impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.process.kill();
        }
        _ = self.process.wait();
    }
}
