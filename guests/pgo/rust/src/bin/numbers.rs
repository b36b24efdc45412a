//! Digits of pi by a spigot, and a power modulo a large number. Usage: numbers.wasm BITS DIGITS

use num_bigint::BigInt;
use pgo_guests::{Outcome, rounds};

/// Gibbons's unbounded spigot.
fn digits_of_pi(count: usize) -> String {
    let [mut q, mut r, mut t] = [1, 180, 60].map(BigInt::from);
    let digits = (2..count as u64 + 2).map(|i| {
        let u = 3 * (3 * i + 1) * (3 * i + 2);
        let digit: BigInt = (&q * (27 * i - 12) + &r * 5) / (&t * 5);
        r = (&q * (5 * i - 2) + &r - &digit * &t) * (10 * u);
        q *= 10 * i * (2 * i - 1);
        t *= u;
        digit.to_string()
    });
    digits.collect()
}

fn main() -> Outcome {
    let bits: usize = std::env::args().nth(1).unwrap_or_default().parse()?;
    let digits = digits_of_pi(rounds()?);
    let modulus: BigInt = (BigInt::from(1) << bits) - 1;
    let power = digits.parse::<BigInt>()?.modpow(&(&modulus / 3), &modulus);
    println!("{digits}\n{power}");
    Ok(())
}
