//! A command that keeps running, and a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use wasmheat::Profile;

/// What takes longer than this never happens.
const PATIENCE: Duration = Duration::from_secs(200);

/// It allocates and works until it is stopped.
pub const BUSY: &str = r#"(module (memory 1)
  (global $next (mut i32) (i32.const 0))
  (func $malloc (param i32) (result i32)
    (global.set $next (i32.xor (global.get $next) (i32.const 4096)))
    (i32.add (global.get $next) (i32.const 16)))
  (func $free (param i32))
  (func $cache (drop (call $malloc (i32.const 1000))) (global.set $next (i32.const 16384)))
  (func $spin (param i32) (loop $spin (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func $churn (call $free (call $malloc (i32.const 4000))) (call $spin (i32.const 100000)))
  (func $main (export "_start") (call $cache) (loop $forever (call $churn) (br $forever))))"#;

pub struct Service {
    child: Child,
    lines: Receiver<String>,
    said: String,
}

impl Service {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (send, lines) = channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| send.send(line))
        });
        Self {
            child,
            lines,
            said: String::new(),
        }
    }

    /// Waits for the next line that has `text` in it.
    pub fn line_with(&mut self, text: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|_| panic!("it said only: {}", self.said));
            self.said += &format!("{line}\n");
            if line.contains(text) {
                return line;
            }
        }
    }

    /// The address of the URL in the next line that has `text` in it.
    pub fn address(&mut self, text: &str) -> String {
        self.line_with(text).split('/').nth(2).unwrap().to_owned()
    }

    pub fn thread_names(&self) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let names =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
        names.map(|name| name.trim().to_owned()).collect()
    }

    /// Whether it has a handler for the signal yet.
    #[cfg(target_os = "linux")]
    pub fn catches(&self, signal: Signal) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let mask = status.lines().find_map(|it| it.strip_prefix("SigCgt:\t"));
        u64::from_str_radix(mask.unwrap(), 16).unwrap() >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM. Returns the status, and all that it has said.
    pub fn stop(self) -> (Option<i32>, String) {
        self.send(Signal::TERM);
        let (status, said) = self.wait();
        (status.code(), said)
    }

    /// Returns how it has ended, and all that it has said.
    pub fn wait(mut self) -> (ExitStatus, String) {
        eventually(|| self.child.try_wait().unwrap().is_some());
        let said = self.said.clone() + &Vec::from_iter(&self.lines).join("\n");
        (self.child.wait().unwrap(), said)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn request(address: &str, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
        .write_all(format!("{head}\r\nHost: test\r\n\r\n").as_bytes())
        .unwrap();
    stream
}

/// The status and the body.
pub fn answer(mut stream: TcpStream) -> (u16, Vec<u8>) {
    let mut bytes = Vec::new();
    // A server that refuses a request unread resets the connection after its answer.
    let _ = stream.read_to_end(&mut bytes);
    let body = bytes.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    (
        String::from_utf8_lossy(&bytes[9..12]).parse().unwrap(),
        bytes.split_off(body),
    )
}

pub fn get(address: &str, path: &str) -> (u16, Vec<u8>) {
    answer(request(address, &format!("GET {path} HTTP/1.0")))
}

#[track_caller]
pub fn fetch(address: &str, name: &str) -> Profile {
    let (status, body) = get(address, &format!("/debug/pprof/{name}"));
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
    Profile::from_bytes(&body).unwrap()
}

#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(Duration::from_millis(20));
    }
}
