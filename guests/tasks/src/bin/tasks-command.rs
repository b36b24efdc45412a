//! A WASI 0.3 command. Its argument says how it waits or works.

use futures::future::select;
use futures::join;
use tasks::{heavy, leak, light, long_nap, short_nap};
use wasip3::wit_bindgen::{block_on, spawn_local, yield_async};

struct Command;

wasip3::cli::command::export!(Command);

impl wasip3::exports::cli::run::Guest for Command {
    async fn run() -> Result<(), ()> {
        let arguments = wasip3::cli::environment::get_arguments();
        match arguments.get(1).map_or("", String::as_str) {
            "in-turn" => {
                short_nap().await;
                long_nap().await;
            }
            "joined" => _ = join!(long_nap(), short_nap()),
            "spawned" => {
                spawn_local(short_nap());
                long_nap().await;
            }
            "raced" => {
                drop(select(Box::pin(long_nap()), Box::pin(short_nap())).await);
                for _ in 0..3 {
                    short_nap().await;
                }
            }
            "blocking" => block_on(long_nap()),
            "stuck" => loop {
                long_nap().await
            },
            "work" => {
                let turns = arguments.get(2).and_then(|it| it.parse().ok()).ok_or(())?;
                join!(take_turns(heavy, turns), take_turns(light, turns));
                leak(123_456);
            }
            "fail" => return Err(()),
            _ => print("hello from a task\n").await?,
        }
        Ok(())
    }
}

async fn take_turns(work: fn(u64) -> u64, turns: u64) {
    for _ in 0..20 {
        work(turns);
        yield_async().await;
    }
}

async fn print(text: &str) -> Result<(), ()> {
    let (mut writer, reader) = wasip3::wit_stream::new();
    let written = wasip3::cli::stdout::write_via_stream(reader);
    writer.write_all(text.into()).await;
    drop(writer);
    written.await.map_err(drop)
}

/// Only the export is called.
fn main() {}
