//! An HTTP proxy in front of one server.

use std::io::{BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use super::pyroscope::read_head;

/// Returns its port, and the method and the credentials of each request. Whatever a request names,
/// it goes to `server` on loopback.
pub fn start(server: u16) -> (u16, Receiver<(String, Option<String>)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (note, requests)) = (listener.local_addr().unwrap().port(), channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut from_client = BufReader::new(client.try_clone().unwrap());
            let (first, mut headers) = read_head(&mut from_client);
            let (method, target) = first.split_once(' ').unwrap();
            let _ = note.send((method.to_owned(), headers.remove("proxy-authorization")));
            let mut upstream = TcpStream::connect(("127.0.0.1", server)).unwrap();
            if method == "CONNECT" {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            } else {
                let (_, path) = target
                    .strip_prefix("http://")
                    .unwrap()
                    .split_once('/')
                    .unwrap();
                let headers = headers
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}\r\n"));
                write!(
                    upstream,
                    "{method} /{path}\r\n{}\r\n",
                    String::from_iter(headers)
                )
                .unwrap();
            }
            let mut to_server = upstream.try_clone().unwrap();
            std::thread::spawn(move || copy(&mut from_client, &mut to_server));
            let _ = copy(&mut upstream, &mut client);
            let _ = client.shutdown(Shutdown::Write);
        }
    });
    (port, requests)
}
