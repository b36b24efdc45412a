//! A command that keeps running, and a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use wasmheat::Profile;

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

    /// Waits for a line that starts with `start`, and gives the address of the URL in it.
    pub fn address(&mut self, start: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(Duration::from_secs(200));
            let line = line.unwrap_or_else(|_| panic!("it said only: {}", self.said));
            self.said += &format!("{line}\n");
            if line.starts_with(start) {
                return line.split('/').nth(2).unwrap().to_owned();
            }
        }
    }

    pub fn thread_names(&self) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let names =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
        names.map(|name| name.trim().to_owned()).collect()
    }

    /// Sends SIGTERM. Returns the status, and all that it has said.
    pub fn stop(mut self) -> (Option<i32>, String) {
        let process = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(process, rustix::process::Signal::TERM).unwrap();
        let status = self.child.wait().unwrap().code();
        (
            status,
            self.said.clone() + &Vec::from_iter(&self.lines).join("\n"),
        )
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
    let found = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        is_so()
    });
    assert!(found, "it did not happen in a minute");
}
