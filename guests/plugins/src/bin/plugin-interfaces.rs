//! A command that prints what the `-S` options give it. Its argument is the address of a server.

use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};
use wasip2::sockets::network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::{instance_network, tcp_create_socket, udp_create_socket};

// Only the parts that it uses.
wit_bindgen::generate!({
    generate_all,
    inline: "
        package wasmheat:interfaces;
        world command {
            import wasi:config/store@0.2.0-rc.1;
            import wasi:keyvalue/store@0.2.0-draft;
        }
        package wasi:config@0.2.0-rc.1 {
            interface store {
                variant error { upstream(string), io(string) }
                get: func(key: string) -> result<option<string>, error>;
            }
        }
        package wasi:keyvalue@0.2.0-draft {
            interface store {
                variant error { no-such-store, access-denied, other(string) }
                resource bucket { get: func(key: string) -> result<option<list<u8>>, error>; }
                open: func(identifier: string) -> result<bucket, error>;
            }
        }",
});

fn main() {
    let environment = wasip2::cli::environment::get_environment();
    let arguments = wasip2::cli::environment::get_arguments();
    println!("name {}", arguments[0]);
    println!("cwd {:?}", wasip2::cli::environment::initial_cwd());
    let greeting = environment.iter().find(|(name, _)| name == "GREETING");
    println!("variable {greeting:?}");
    println!("config {:?}", wasi::config::store::get("colour"));
    let stored = wasi::keyvalue::store::open("").and_then(|bucket| bucket.get("key"));
    println!("keyvalue {stored:?}");
    println!("tcp {:?}", bind());
    let udp = udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4);
    println!("udp {:?}", udp.map(drop));
    println!(
        "random {}",
        wasip2::random::random::get_random_bytes(100).len()
    );
    if let Some(server) = arguments.get(1) {
        println!("http {:?}", status_of(server));
    }
}

fn bind() -> Result<(), wasip2::sockets::network::ErrorCode> {
    let socket = tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4)?;
    let loopback = IpSocketAddress::Ipv4(Ipv4SocketAddress {
        port: 0,
        address: (127, 0, 0, 1),
    });
    socket.start_bind(&instance_network::instance_network(), loopback)?;
    socket.subscribe().block();
    socket.finish_bind()
}

fn status_of(server: &str) -> Option<u16> {
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Http)).ok()?;
    request.set_authority(Some(server)).ok()?;
    request.set_path_with_query(Some("/")).ok()?;
    let response = outgoing_handler::handle(request, None).ok()?;
    response.subscribe().block();
    Some(response.get()?.ok()?.ok()?.status())
}
